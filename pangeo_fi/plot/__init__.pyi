from .years import convergence as convergence
from .years import map_comparison as map_comparison
from .years import predicted_years as predicted_years
from .years import year_maps as year_maps
