"""Live lines give what a file does, or count as missing with a warning."""

import io
from pathlib import Path

import numpy as np
import pytest

from lmsnet import BadInput
from lmsnet.data.files import read_recording
from lmsnet_node.live.lines import Readings
from lmsnet_node.settings import Data

LOGGERS = Path(__file__).parent / "loggers"
NAN = float("nan")


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def live(content, **keys):
    """Return the target's readings in a stream, and all the warnings about it as one text."""
    warnings = []
    readings = Readings(Data(**{"target": "temp"} | keys), warnings.append)
    values = [reading.values[0] for reading in readings.read(io.BytesIO(as_bytes(content)))]
    return values, " ".join(warnings)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("# temp,hum\n1.5,9\n# a remark, on temp\n2,9\n", {}),
        ("Garden temp logger\nn | Temp\n1 | 1,5\n2 | 2\n", {}),
        ("#n   temp\n1  1.5\n2    2\n", {}),
        ('"n";"temp"\r\n\r\n1;"1,5"\r\n\r\n2;2\r\n', {}),
        ("temp\n1,5\n2\n", {}),
        ("n\ttemp\t\n1\t1.5\n2\t2\t\n", {}),
        ("n,Température\n1,1.5\n2,2\n".encode("cp1252"), {"target": "Température"}),
        ("n,temp\n1,1.5\n2,2\n".encode("utf-16"), {}),
        ("n,temp (SN 7)\n1,1.5\n2,2\n", {"target": "temp*"}),
        ("1,1.5\n2,2\n", {"columns": ["n", "temp"]}),
        ("1.5\n2\n", {"columns": ["temp"]}),
        ("id,temp\n17,1.5\n52,8\n17.0,2\n", {"where": {"id": 17}}),
        ("MM,mm\n1.5,7\n2,7\n", {"target": "MM"}),
    ],
)
def test_any_header_that_a_file_may_have(content, keys):
    encodings = {b"n,": "cp1252", b"\xff\xfe": "utf-16"}  # which only a file is long enough to tell by itself
    assert live(content, encoding=encodings.get(content[:2]), **keys) == ([1.5, 2], "")
    Path("a.csv").write_bytes(as_bytes(content))
    data = Data(**{"files": "a.csv", "target": "temp"} | keys)
    assert read_recording(data, Path(), for_recall=True).columns[0][:, 0].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("content", "values", "words"),
    [
        ('temp\n999\n"1,002"\n', [999, NAN], "data.decimal"),
        ('temp\n999.5\n"1,002"\n', [999.5, 1002], ""),
        ("temp\n0,5\n1,456\n1.456\n", [0.5, 1.456, 1456], ""),
        ("temp\n1 456\n\u22123\n1_0\n", [1456, -3, NAN], "'1_0'"),
        ("temp,hum\n1,50\nhum;temp\n50;2\n", [1, 2], ""),
        ("temp,hum\n1,50\nhum,press\n50,2\ntemp\n3\n", [1, 3], "no column 'temp'"),
        ("temp\n1\n2\n\n4\n", [1, 2, 4], ""),
        ("n,temp\n1,5\n2,6\n3,7\ntemp,timeout\n4,8\n", [5, 6, 7, NAN, 8], "line 5 of standard input is damaged"),
        ("id,temp\n1,5\n2,6\n2,6\n3,7\n", [5, 6, 6, 7], ""),
        ("lab/attic 5\nlab/attic 6\nb/attic 9\nlab/attic 7\n", [5, 6, 7], "'b/attic'"),
        ("id,temp\n1,5\n2,6\n3,7\n", [5, 6, 7], ""),
        ("Interval: 60\ntemp:20.5,hum:50\nwifi lost\nTemp=21 hum=49\n", [20.5, 21], ""),
        ("z2m/Living room 20.5\nz2m/Living room 21\n", [20.5, 21], ""),
        ("Logger T/H 2\nn,temp\n1,5\n2,6\n", [2, 5, 6], ""),
    ],
)
def test_odd_lines(content, values, words):
    found, said = live(content)
    assert found == pytest.approx(values, nan_ok=True)
    assert words in said
    assert bool(said) == bool(words)


@pytest.mark.parametrize("keys", [{}, {"sensor": "id"}])
def test_several_sensors_are_not_learnt_as_one(keys):
    content = (LOGGERS / "l1-several.csv").read_bytes()
    with pytest.raises(BadInput, match=r"data\.where\.id"):
        live(content, **keys)
    values, _ = live(content, where={"id": 52}, **keys)
    every_other_row = np.loadtxt(LOGGERS / "l1-several.csv", str, delimiter=",")[2::2]
    assert values == every_other_row[:, 2].astype(float).tolist()


def test_a_second_topic_is_another_sensor():
    with pytest.raises(BadInput, match=r"where\.topic=.*attic"):
        live("lab/attic 20\nlab/attic 21\nlab/cellar 8\nlab/cellar 9\n")


def test_a_where_that_fits_no_line_is_pointed_out():
    readings, said = live("id,temp\n" + "17,20.5\n" * 30, where={"id": 71})
    assert readings == []
    assert "fits data.where; line 25 is '17,20.5'" in said
