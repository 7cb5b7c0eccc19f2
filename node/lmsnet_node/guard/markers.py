"""Markers: the numbers that sensors and loggers give in place of a reading.

Nothing in a series tells a marker that stays from a heater that stays on. Only the number itself does.
"""

import numpy as np

from lmsnet_node.arrays import Array

# A DS18B20 gives 85 before its first measurement and -127 when it is loose. Drivers also give thousandths, or °F.
THERMOMETER_CODES = (85.0, -127.0, 85_000.0, -127_000.0, 185.0, -196.6, -273.15)
# A register that holds all ones, or the end of its signed range. Drivers often divide it by 10, 100 or 1,000.
WIDE_REGISTERS = (2**15 - 1, -(2**15) + 1, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31) + 1, -(2**31), 2**32 - 1)
BYTE_REGISTERS = (255.0, -128.0)
LOGGERS_CODES = (-200.0,)  # of gas sensors
NINES = tuple(
    sign * (10**digits - 1) / 10**decimals
    for sign in (1, -1)
    for digits in range(2, 11)
    for decimals in range(min(digits - 1, 4))
)  # from 99 and 99.9 upwards
SCALED_REGISTERS = tuple(
    number / 10**decimals for number in WIDE_REGISTERS for decimals in range(4) if abs(number) > 100 * 10**decimals
)
MARKERS = np.unique([*THERMOMETER_CODES, *BYTE_REGISTERS, *LOGGERS_CODES, *SCALED_REGISTERS, *NINES])
# A marker may have been kept in single precision on its way.
RELATIVE_ROUNDING = 1e-7
LARGEST_ROUNDING = 0.001
_MIDDLES = (MARKERS[1:] + MARKERS[:-1]) / 2


def is_marker(values: Array) -> Array:
    """Return which values are numbers that commonly stand for a failed reading. A true reading may equal one."""
    nearest = MARKERS[_MIDDLES.searchsorted(values)]
    return abs(values - nearest) <= np.minimum(RELATIVE_ROUNDING * abs(nearest), LARGEST_ROUNDING)
