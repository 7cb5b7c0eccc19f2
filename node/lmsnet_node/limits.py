"""The largest job that lmsnet accepts. docs/performance.md lists these for users."""

NODES = 1000
LOCAL_NODES = 500
LINKS = 20_000
MOBILE_NODES = 64  # any two may meet, so all pairs stay connected
TAPS = 4096
MATRIX_TAPS = 512  # rls, cg and moment-rls keep a taps-by-taps matrix
SAMPLES_PER_ROUND = 65_536
NUMBERS_PER_ROUND = 2**24  # taps x samples_per_round
ROUNDS = 2**46  # of an endless node: two years at a million a second
EXCHANGES = 4096  # in one round
SECONDS = 30_000_000  # of a fault, or of a round: about a year
DELAY_MS = 60_000  # of a link or a slow node
VIRTUAL_HEARTBEATS = 100_000_000  # in one simulation
MAGNITUDE = 1e60  # of a variance or a step, and its inverse
NODE_ROUNDS = 100_000_000
TRIALS = 10_000_000
HISTORY_NUMBERS = 100_000_000  # kept rounds x nodes x (taps + nodes)
MESSAGE_BYTES = 16 * 2**20
FILE_BYTES = 2**29
RECORDED_VALUES = 250_000_000  # sensors x time steps x columns
LINE_BYTES = 65_536
NEIGHBOURS = 200  # up to which a node takes newcomers in
STRANGERS = 16  # unlisted senders that a node answers and warns of
MODELLED_NEIGHBOURS = 16  # whose readings one sensor's forecasts use
HORIZONS = 48
STEPS_AHEAD = 10_000
