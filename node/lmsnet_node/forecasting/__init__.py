"""Fills gaps, forecasts and finds faulty sensors from neighbours' readings. Files and live nodes use the same code.

    forecaster.py    `Forecaster`, which is all that the rest of lmsnet calls
    kalman.py        a small linear model of a sensor and its neighbours, learnt online, and its Kalman filter
    mix.py           the safety net, which mixes the model's guess with plainer ones, and sizes the intervals
    check.py         the check of a sensor against its neighbours
    history.py       what the safety net knows of each sensor's readings so far
    yesterday.py     the last day's values, which are one of its guesses
    sudden.py        whether forecasts should follow a reading that the guard finds wild
    false_starts.py  finds a sensor whose first readings hold a wild one
    daily.py         the terms that let the model learn a daily cycle
    angles.py        readings that wrap round
    horizons.py      how far ahead a user may ask for forecasts
    members.py       helpers for arrays that have a place for each member

A *lane* is one sensor's model. Its *members* are the sensors that it models: its own first, and then the neighbours.
A live node has one lane, and a file has one for each sensor. Arrays have the lanes first, and NaN is a missing reading.
No constant here has a unit, and nothing here touches a socket, a file or a clock.
"""
