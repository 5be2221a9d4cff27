"""Size limits of queries and requests."""

# Per query. The commands, the Python API and the client reject larger values; the graph clamps.
MAX_ID_LENGTH = 1_000  # characters
MAX_HISTORY_LENGTH = 200_000  # items in a history, or in any other list of a query
MAX_K = 10_000

# Per request, including padding. The graph rejects larger ones, and the client splits batches.
MAX_ROWS = 1_000
MAX_REQUEST_IDS = 3_000_000
MAX_RESULTS = 64 * MAX_K
REQUEST_TOO_LARGE_MESSAGE = "the request is too large"  # the prefix of the graph's error

# How recommendations treat history items. The graph receives the index of the mode.
SEEN_MODES = ("exclude", "include", "only")
