"""Draws pinatubo.png from MERRA-2: ``python docs/images/pinatubo.py merra2_1986_1995.nc``."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import pangeo_fi as pfi

ERUPTION = "1991-06"

ds = pfi.open_fields(sys.argv[1])
model = pfi.ESN(target="T050", inputs=["TOTEXTTAU", "T050"])
importance = pfi.stzfi(pfi.anomalies(ds), model)
found = pfi.findings(importance)
effect = pfi.response(ds, model, to="TOTEXTTAU")
print(*pfi.statements(found), sep="\n")

peak = effect.isel(time=effect["response"].argmax("time"))
size = f"{peak['response']:.1f} K ({peak['lower']:.1f} to {peak['upper']:.1f})"
when = peak["time"].dt.strftime("%B %Y").item()

figure, (upper, lower) = plt.subplots(2, figsize=(7.4, 4.6), layout="constrained")
pfi.plot.importance(importance, findings=found, features="TOTEXTTAU", event=ERUPTION, ax=upper)
pfi.plot.response(effect, event=ERUPTION, ax=lower)
upper.set_title("When aerosol helps to forecast temperature at 50 hPa, in MERRA-2", loc="left", fontsize="medium")
upper.set(xlabel="", xlim=lower.get_xlim())
upper.tick_params(labelbottom=False)
lower.set_title(f"Global-mean warming there, by a linear fit: up to {size}, in {when}", loc="left", fontsize="medium")

file = Path(__file__).with_suffix(".png")
figure.savefig(file, dpi=160)
Image.open(file).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)
