"""Draws pinatubo.png from MERRA-2: ``python docs/images/pinatubo.py merra2_1986_1995.nc``."""

import sys
from pathlib import Path

from PIL import Image

import pangeo_fi as pfi
from pangeo_fi.plot import style


@style.styled
def draw(aerosol):
    figure, ((upper,), (lower,)) = style.panels(2, 1, size=(6.6, 1.55), right=0.95, top=0.55)
    pfi.plot.importance(aerosol, event="1991-06", ax=upper)
    pfi.plot.importance_by_lat(aerosol, event="1991-06", ax=lower)
    upper.set(xlabel="", xlim=lower.get_xlim())
    upper.tick_params(labelbottom=False)
    upper.get_legend().get_texts()[-1].set_text("Pinatubo erupts")
    upper.set_title("When aerosol helps to forecast temperature at 50 hPa, in MERRA-2")
    lower.set_title("At which latitudes")
    return figure


z = pfi.anomalies(pfi.open_fields(sys.argv[1]))
result = pfi.stzfi(z, pfi.ESN(target="T050", inputs=["TOTEXTTAU", "T050"]))
file = Path(__file__).with_suffix(".png")
draw(result.sel(feature=["TOTEXTTAU"])).savefig(file, dpi=170)
Image.open(file).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)
