"""Areas of cells on the unit sphere, from their corners or from their centres alone. Angles are in degrees."""

import functools

import numpy as np


def global_axes(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The latitudes and longitudes of the centres of an even global grid."""
    return (np.arange(rows) + 0.5) * 180 / rows - 90, (np.arange(columns) + 0.5) * 360 / columns


def even_step(centres: np.ndarray) -> float | None:
    """The step of an evenly spaced axis, which may have stretches cut out of it; None where it is uneven."""
    steps = np.diff(np.sort(centres))
    if not steps.size:
        return 1.0
    step = float(np.sort(steps)[(steps.size - 1) // 2])
    if step <= 0 or steps.min() < 0.99 * step:
        return None
    return step if np.allclose(steps / step, np.rint(steps / step), rtol=1e-3, atol=0) else None


def edges(centres: np.ndarray) -> np.ndarray:
    """The (cell, 2) bounds of an axis, halfway between its centres, which may be in any order."""
    if step := even_step(centres):
        return centres[:, None] + [-step / 2, step / 2]
    order = np.argsort(centres)
    padded = np.pad(centres[order], 1, mode="reflect", reflect_type="odd")
    halfway = (padded[1:] + padded[:-1]) / 2
    return np.stack([halfway[:-1], halfway[1:]], axis=1)[np.argsort(order)]


def unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes shifted by whole turns so that a region across the seam is in one piece."""
    ring = np.sort(lon % 360)
    gaps = np.diff(ring, append=ring[0] + 360)
    west = ring[gaps.argmax()] + gaps.max() / 2 - 360
    return (lon - west) % 360 + west


def band_areas(lat_bounds: np.ndarray) -> np.ndarray:
    """The area per radian of longitude between each pair of latitudes."""
    return np.abs(np.diff(np.sin(np.deg2rad(np.clip(lat_bounds, -90, 90))))[:, 0])


def lat_weights(lat: np.ndarray) -> np.ndarray:
    """Relative areas of the rows of a grid: cos(latitude) where the spacing is even."""
    return np.cos(np.deg2rad(lat)).clip(0) if even_step(lat) else band_areas(edges(lat))


def lon_weights(lon: np.ndarray) -> np.ndarray:
    """Relative widths of the columns of a grid."""
    return np.ones(lon.size) if even_step(lon) else np.diff(edges(unwrapped(lon)))[:, 0]


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    lat, lon = np.deg2rad(lat, dtype=float), np.deg2rad(lon, dtype=float)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def polygon_areas(lat_corners: np.ndarray, lon_corners: np.ndarray) -> np.ndarray:
    """Areas of cells whose corners run along the last axis, as a fan of triangles (Van Oosterom & Strackee 1983)."""
    corners = unit_vectors(lat_corners, lon_corners)
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    excess = 2 * np.arctan2(np.vecdot(a, np.cross(b, c)), 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return np.abs(np.nansum(excess, axis=-1))


def curvilinear_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Areas from the spacing of 2-D centres."""
    if min(lat.shape) < 2:
        return np.cos(np.deg2rad(lat)).clip(0)
    along, across = np.gradient(unit_vectors(lat, lon), axis=(0, 1))
    areas = np.linalg.norm(np.cross(along, across), axis=-1)
    # Ocean models may give no position over land, which leaves a coastal cell without a neighbour to measure from.
    return np.where(np.isnan(areas) & np.isfinite(lat), np.nanmedian(areas), areas)


def scattered_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The area nearer to each point than to any other. Points at the rim of a region get that of their spacing."""
    placed, areas = np.isfinite(lat + lon), np.zeros(lat.shape)
    areas[placed] = _voronoi_areas(unit_vectors(lat[placed], lon[placed]).round(9).tobytes())
    return areas


@functools.lru_cache(maxsize=4)
def _voronoi_areas(key: bytes) -> np.ndarray:
    from scipy.spatial import KDTree, SphericalVoronoi

    points, cell, shared = np.unique(np.frombuffer(key).reshape(-1, 3), axis=0, return_inverse=True, return_counts=True)
    if len(points) < 5 or np.linalg.matrix_rank(points - points[0], tol=1e-6) < 3:
        return np.ones(cell.size)
    areas = SphericalVoronoi(points, threshold=1e-8).calculate_areas()
    spacing = KDTree(points).query(points, k=[3])[0][:, 0] ** 2
    rim = areas > 4 * spacing
    typical = 1.0 if rim.all() else np.median((areas / spacing)[~rim])
    return (np.where(rim, typical * spacing, areas) / shared)[cell.ravel()]
