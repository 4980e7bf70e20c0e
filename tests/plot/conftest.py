import matplotlib.pyplot as plt
import pytest

import pangeo_fi as pfi


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="package")
def z():
    options = {"members": 3, "months": 48, "grid": (6, 8), "start": "1990-01"}
    forced, calm = (pfi.simulate_e3sm(**options, eruption_size=size)[["AOD", "LWTUP", "T050"]] for size in (1, 0))
    return pfi.anomalies(forced.load(), baseline=calm.load(), standardize=False)


@pytest.fixture(scope="package")
def esn():
    return pfi.ESN(target="T050", inputs=["AOD", "LWTUP", "T050"], modes=3, hidden=10, reservoirs=2)


@pytest.fixture(scope="package")
def result(z, esn):
    return pfi.stzfi(z, esn, surrogates=19, regions=60, maps=True)


@pytest.fixture(scope="package")
def by_lead(z):
    model = pfi.Linear(target="T050", inputs=["AOD", "T050"], modes=3, lags=1)
    return pfi.stzfi(z, model, leads=range(1, 11), surrogates=0, maps=True)
