from pangeo_fi.forecasters.esn import ESN as ESN
from pangeo_fi.forecasters.stored import from_text as from_text
