import logging

import matplotlib

matplotlib.use("agg")
logging.getLogger("pymc").setLevel(logging.ERROR)
