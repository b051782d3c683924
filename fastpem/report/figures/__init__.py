"""Results drawn with Matplotlib. Users find these in `fastpem.plot`."""

from fastpem.extras import require

require("matplotlib", "plot", "Plotting")
