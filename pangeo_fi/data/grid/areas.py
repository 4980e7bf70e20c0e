"""Areas of cells on the unit sphere, from their corners or from their centres alone. Angles are in degrees."""

import functools

import numpy as np

HALO = 4
"""The most rows or columns at the edge of a grid that may repeat others, or be repeated by them."""


def global_axes(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The latitudes and longitudes of the centres of an even global grid."""
    lat = (np.arange(rows) + 0.5) * 180 / rows - 90
    lon = (np.arange(columns) + 0.5) * 360 / columns
    return lat, lon


def even_step(centres: np.ndarray) -> float | None:
    """The step of an evenly spaced axis, which may have stretches cut out of it; None where it is uneven."""
    steps = np.sort(np.diff(np.sort(centres)))
    if not steps.size:
        return 1.0
    step = float(steps[(steps.size - 1) // 2])
    if step <= 0 or steps[0] < 0.99 * step:
        return None
    multiples = steps / step
    return step if np.allclose(multiples, np.rint(multiples), rtol=1e-3, atol=0) else None


def edges(centres: np.ndarray) -> np.ndarray:
    """The (cell, 2) bounds of an axis, halfway between its centres, which may be in any order."""
    if step := even_step(centres):
        return centres[:, None] + [-step / 2, step / 2]
    order = np.argsort(centres)
    padded = np.pad(centres[order], 1, mode="reflect", reflect_type="odd")
    halfway = (padded[1:] + padded[:-1]) / 2
    ascending = np.stack([halfway[:-1], halfway[1:]], axis=1)
    return ascending[np.argsort(order)]


def widths(centres: np.ndarray) -> np.ndarray:
    """Relative widths of the cells along an axis."""
    return np.ones(centres.size) if even_step(centres) else np.diff(edges(centres))[:, 0]


def unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes shifted by whole turns so that a region across the seam is in one piece."""
    ring = np.sort(lon % 360)
    gaps = np.diff(ring, append=ring[0] + 360)
    middle_of_widest_gap = ring[gaps.argmax()] + gaps.max() / 2
    west = middle_of_widest_gap - 360
    return (lon - west) % 360 + west


def cosines(lat: np.ndarray) -> np.ndarray:
    return np.cos(np.deg2rad(lat)).clip(0)


def band_areas(lat_bounds: np.ndarray) -> np.ndarray:
    """The area per radian of longitude between each pair of latitudes."""
    sines = np.sin(np.deg2rad(np.clip(lat_bounds, -90, 90)))
    return np.abs(sines[:, 1] - sines[:, 0])


def lat_weights(lat: np.ndarray) -> np.ndarray:
    """Relative areas of the rows of a grid: cos(latitude) where the spacing is even."""
    return cosines(lat) if even_step(lat) else band_areas(edges(lat))


def lon_weights(lon: np.ndarray) -> np.ndarray:
    """Relative widths of the columns of a grid. A column that repeats another has none."""
    is_own = ~repeated_columns(lon)
    own = lon[is_own]
    weights = np.zeros(lon.size)
    weights[is_own] = widths(own if even_step(own) else unwrapped(own))
    return weights


def repeated_columns(lon: np.ndarray) -> np.ndarray:
    """Which longitudes repeat another, as 360° repeats 0°."""
    return _repeated(_within_a_turn(lon), _from_edge(lon.size))


def halo_cells(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Which cells of a curvilinear grid repeat another: the halo columns of an ocean model, and its northern fold."""
    rows, columns = (_from_edge(size) for size in lat.shape)
    rim = np.logical_or.outer(rows < HALO, columns < HALO)
    from_edge = np.add.outer(rows, columns)
    positions = lat[rim].astype(float).round(4) + 1j * _within_a_turn(lon[rim])
    repeated = np.zeros(lat.shape, bool)
    repeated[rim] = _repeated(positions, from_edge[rim])
    return repeated


def _from_edge(size: int) -> np.ndarray:
    return np.minimum(np.arange(size), np.arange(size)[::-1])


def _within_a_turn(lon: np.ndarray) -> np.ndarray:
    """Longitudes from 0 to 360, with those a rounding error apart made equal."""
    ring = lon.astype(float) % 360
    ring[ring > 360 - 1e-4] = 0
    order = np.argsort(ring)
    starts_anew = ~(np.diff(ring[order], prepend=-1) < 1e-4)
    ring[order] = ring[order][starts_anew][np.cumsum(starts_anew) - 1]
    return ring


def _repeated(positions: np.ndarray, from_edge: np.ndarray) -> np.ndarray:
    """All but the innermost of the cells at each position: models often leave the outer copy empty."""
    inner_first = np.argsort(-from_edge, kind="stable")
    _, first = np.unique(positions[inner_first], return_index=True, equal_nan=False)
    repeated = np.ones(from_edge.size, bool)
    repeated[inner_first[first]] = False
    return repeated


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Points on the unit sphere, with x, y and z along a new last axis."""
    lat = np.deg2rad(lat, dtype=float)
    lon = np.deg2rad(lon, dtype=float)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def unrotated(lat: np.ndarray, lon: np.ndarray, pole_lat: float, pole_lon: float) -> tuple[np.ndarray, np.ndarray]:
    """True latitudes and longitudes of points on a grid whose north pole lies at the given place (CF appendix F)."""
    x, y, z = np.moveaxis(unit_vectors(lat, lon), -1, 0)
    sine, cosine = np.sin(np.deg2rad(pole_lat)), np.cos(np.deg2rad(pole_lat))
    tilted_x = sine * x - cosine * z
    tilted_z = cosine * x + sine * z
    true_lat = np.rad2deg(np.arcsin(tilted_z.clip(-1, 1)))
    true_lon = np.rad2deg(np.arctan2(y, tilted_x)) + pole_lon + 180
    return true_lat, (true_lon + 180) % 360 - 180


def polygon_areas(lat_corners: np.ndarray, lon_corners: np.ndarray) -> np.ndarray:
    """Areas of cells whose corners run along the last axis, as a fan of triangles (Van Oosterom & Strackee 1983)."""
    corners = unit_vectors(lat_corners, lon_corners)
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    triple_product = np.vecdot(a, np.cross(b, c))
    denominator = 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a)
    spherical_excess = 2 * np.arctan2(triple_product, denominator)
    return np.abs(np.nansum(spherical_excess, axis=-1))


def curvilinear_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Areas from the spacing of 2-D centres."""
    if min(lat.shape) < 2:
        return cosines(lat)
    along, across = np.gradient(unit_vectors(lat, lon), axis=(0, 1))
    areas = np.linalg.norm(np.cross(along, across), axis=-1)
    # Ocean models may give no position over land, which leaves a coastal cell without a neighbour to measure from.
    return np.where(np.isnan(areas) & np.isfinite(lat), np.nanmedian(areas), areas)


def scattered_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The area nearer to each point than to any other. Points at the rim of a region get that of their spacing."""
    has_position = np.isfinite(lat + lon)
    points = unit_vectors(lat[has_position], lon[has_position]).round(9)
    areas = np.zeros(lat.shape)
    areas[has_position] = _voronoi_areas(points.tobytes())
    return areas


@functools.lru_cache(maxsize=4)
def _voronoi_areas(point_bytes: bytes) -> np.ndarray:
    """The points come as bytes so that the result can be cached: every run of an ensemble asks for the same."""
    from scipy.spatial import KDTree, SphericalVoronoi

    all_points = np.frombuffer(point_bytes).reshape(-1, 3)
    points, which, copies = np.unique(all_points, axis=0, return_inverse=True, return_counts=True)
    if len(points) < 5 or np.linalg.matrix_rank(points - points[0], tol=1e-6) < 3:
        return np.ones(which.size)
    areas = SphericalVoronoi(points, threshold=1e-8).calculate_areas()

    # A cell at the rim of a region reaches round the globe, so it is sized by the distance to its second neighbour.
    distance, _ = KDTree(points).query(points, k=[3])
    squared_spacing = distance[:, 0] ** 2
    at_rim = areas > 4 * squared_spacing
    usual_ratio = 1.0 if at_rim.all() else np.median((areas / squared_spacing)[~at_rim])
    areas = np.where(at_rim, usual_ratio * squared_spacing, areas)
    return (areas / copies)[which.ravel()]
