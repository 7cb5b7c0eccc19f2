"""How text becomes readings, for files and live streams alike. A file is a stream that has ended.

bytes -> lines -> records (`records.py`) -> numbers (`numbers.py`) and times (`times.py`) -> steps (`steps.py`)
"""
