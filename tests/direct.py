"""A direct NumPy transcription of Eq. 3 to 14 of Ries et al. (2025): the tests' oracle and the benchmarks' baseline.

It takes a full SVD, replays the whole series for every zeroed block, and rebuilds the field for every error. It shares
no code with the package. Fields are arrays of times × cells.
"""

import numpy as np


def anomalies(values, month, baseline=None, baseline_month=None):
    baseline, baseline_month = (values, month) if baseline is None else (baseline, baseline_month)
    result = np.empty(values.shape)
    for m in np.unique(month):
        same = baseline[baseline_month == m].astype(float)
        result[month == m] = (values[month == m] - same.mean(0)) / same.std(0, ddof=1)
    return result


def eofs(field, modes, weights=None, center=False):
    """Scores, patterns and singular values, and the loadings that turn scores back into the field."""
    valid = np.isfinite(field).any(0)
    root = np.ones(valid.sum()) if weights is None else np.sqrt(weights[valid] / weights[valid].mean())
    values = field[:, valid].astype(float)
    values = np.nan_to_num(values - np.nanmean(values, 0) if center else values)
    u, s, vt = np.linalg.svd(values * root, full_matrices=False)
    u, s, vt = u[:, :modes], s[:modes], vt[:modes]
    sign = np.sign(vt[np.arange(len(vt)), np.abs(vt).argmax(1)])
    patterns, loadings = np.full((2, len(vt), field.shape[1]), np.nan)
    patterns[:, valid] = vt * sign[:, None]
    loadings[:, valid] = patterns[:, valid] / root
    return u * s * sign, patterns, s, loadings


def draw(columns, hidden=50, reservoirs=10, spectral_radius=0.1, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-0.1, 0.1, (reservoirs, hidden, columns)) * (rng.random((reservoirs, hidden, columns)) < 0.5)
    w = rng.uniform(-0.1, 0.1, (reservoirs, hidden, hidden)) * (rng.random((reservoirs, hidden, hidden)) < 0.5)
    return u, np.stack([m * spectral_radius / max(np.abs(np.linalg.eigvals(m)).max(), 1e-3) for m in w])


class Network:
    """Fitted to predict `y[t + lead]` from `x` up to `t`, on all times or on the design rows `rows`."""

    def __init__(self, x, y, u, w, lead=1, lags=3, lag_step=1, ridge=5.0, quadratic=False, rows=slice(None)):
        self.u, self.w, self.lead, self.lags, self.step, self.quadratic = u, w, lead, lags, lag_step, quadratic
        self.first = lead + lags * lag_step
        self.x_mean, self.x_sd = x[:-lead].mean(), x[:-lead].std(ddof=1)
        self.y_mean, self.y_sd = y[self.first :].mean(), y[self.first :].std(ddof=1)
        targets = ((y[self.first :] - self.y_mean) / self.y_sd)[rows]
        self.v = []
        for h in self.states(x):
            h = h[rows]
            self.v.append(np.linalg.solve(h.T @ h + ridge * np.eye(h.shape[1]), h.T @ targets))

    def states(self, x):
        x, span = (x[: -self.lead] - self.x_mean) / self.x_sd, self.lags * self.step
        design = np.array([np.r_[1, x[t - span : t + 1 : self.step].T.ravel()] for t in range(span, len(x))])
        for u, w in zip(self.u, self.w, strict=True):
            h, states = np.zeros(len(w)), []
            for row in design:
                h = np.tanh(w @ h + u @ row)
                states.append(h)
            states = np.array(states)
            yield np.hstack([states, states**2]) if self.quadratic else states

    def forecasts(self, x):
        """By reservoir, for the times from `first` on."""
        return np.array([h @ v for h, v in zip(self.states(x), self.v, strict=True)]) * self.y_sd + self.y_mean

    def forecast(self, x):
        return self.forecasts(x).mean(0)


def rmse(field, forecast, weights):
    """Of one time, over the cells that have a value. `weights` may hold one row per region."""
    squared = (field - forecast) ** 2
    there = np.isfinite(squared)
    with np.errstate(invalid="ignore"):
        return np.sqrt((weights[..., there] @ squared[there]) / weights[..., there].sum(-1))


def scores_of(inputs, target, modes, eof_weights=None):
    """The scores of the inputs side by side, the columns of each, the target's scores and its loadings."""
    reduced = {}
    for name, field in {**inputs, **target}.items():
        scores, _, _, loadings = eofs(field, modes, None if eof_weights is None else eof_weights[name])
        root = np.sqrt(np.isfinite(field).any(0).sum())
        reduced[name] = scores / root, loadings * root
    edges = np.cumsum([0, *(reduced[name][0].shape[1] for name in inputs)])
    columns = {name: np.arange(edges[k], edges[k + 1]) for k, name in enumerate(inputs)}
    return np.hstack([reduced[name][0] for name in inputs]), columns, *reduced[next(iter(target))]


def replaced_rmse(net, x, replacement, field, loadings, weights, block):
    """The error of each forecast when the block of inputs that ends `lead` before it is taken from `replacement`."""
    errors = []
    for t in range(max(net.first, net.lead + block - 1), len(x)):
        changed, last = x.copy(), t - net.lead
        changed[last - block + 1 : last + 1] = replacement[last - block + 1 : last + 1]
        errors.append(rmse(field[t], net.forecast(changed)[t - net.first] @ loadings, weights))
    return np.array(errors)


def plain_rmse(net, x, field, loadings, weights, block=1):
    forecast = net.forecast(x) @ loadings
    times = range(max(net.first, net.lead + block - 1), len(x))
    return np.array([rmse(field[t], forecast[t - net.first], weights) for t in times])


def zeroed(x, columns):
    result = x.copy()
    result[:, columns] = 0
    return result


def stzfi(inputs, target, reservoirs, weights, modes=20, block=4, eof_weights=None, **settings):
    """Importance (input, time[, region]) and RMSE. `reservoirs` gives U and W for a number of columns."""
    x, columns, y, loadings = scores_of(inputs, target, modes, eof_weights)
    (field,) = target.values()
    net = Network(x, y, *reservoirs(1 + x.shape[1] * (settings.get("lags", 3) + 1)), **settings)
    base = plain_rmse(net, x, field, loadings, weights, block)
    errors = [replaced_rmse(net, x, zeroed(x, these), field, loadings, weights, block) for these in columns.values()]
    return np.array(errors) - base, base
