"""Inputs and outputs as tables, pictures and sound, and the picture of a graph."""

import csv
import json
import subprocess
import sys
import wave

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image, ImageOps
from test_cli import DIGITS, command


@pytest.fixture
def echo(tmp_path):
    """Gives what a model with these inputs gets from a file, or the error."""

    def run(inputs, name, contents, *options, status=0):
        names = [own.split()[-1] for own in inputs]
        outputs, nodes = (
            ", ".join(f"{own}_" for own in inputs),
            " ".join(f"{x}_ = Identity({x})" for x in names),
        )
        text = (
            f'<ir_version: 10, opset_import: ["" : 21]> g ({", ".join(inputs)}) => ({outputs}) {{ {nodes} }}'
        )
        onnx.save(parser.parse_model(text), tmp_path / "model.onnx")
        if contents is not None:
            (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        out = tmp_path / "out.npz"
        result = command(
            "run", tmp_path / "model.onnx", "-i", tmp_path / name, "-o", out, *options, status=status
        )
        return result.stderr if status else list(np.load(out).values())

    return run


COLUMNS = ["float[n, 1] age", "string[n, 1] city", "int64[n] id"]
BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", f'\ufeffID;note;Age;city\r\n{BIG};x;1.5;"a;b"\r\n2.0;y;;007\r\n;;;\r\n'),
        (
            "a.json",
            json.dumps([{"age": 1.5, "city": "a;b", "id": BIG}, {"id": 2.0, "city": "007", "age": None}]),
        ),
        ("a.csv", f"age, city, id\n1.5, a;b, {BIG}\nNA, 007, 2\n"),
        ("a.jsonl", f'{{"age": 1.5, "city": "a;b", "id": {BIG}}}\n{{"id": 2, "city": "007"}}\n'),
        ("a.json", json.dumps({"age": [1.5, None], "city": ["a;b", "007"], "id": [BIG, 2.0]})),
    ],
)
def test_columns_go_to_the_inputs_of_their_names(echo, name, contents):
    age, city, ids = echo(COLUMNS, name, contents)
    np.testing.assert_array_equal(age, [[1.5], [np.nan]])
    assert (city.tolist(), ids.tolist()) == ([["a;b"], ["007"]], [BIG, 2])


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        ("1,2\n3,4.5", []),
        (",a,b\n0,1,2\n1,3,4.5\n", []),
        ("b;y;a\n2;0;1\n4,5;0;3\n", ["--columns", "a,b", "--decimal-comma"]),
    ],
)
def test_a_matrix_takes_the_columns_in_order(echo, contents, options):
    assert echo(["float[n, 2] x"], "a.csv", contents, *options)[0].tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", "age,city,id\r\n1,a,1\r\n\r\nold,b,2\r\n", "row 4, column `age`: `old` is not a number"),
        ("a.csv", "age,city,id\n1,a,\n", "row 2, column `id`: the value is missing"),
        ("a.csv", "age,city,id\n1,a,1\n1,a\n", "row 3 has 2 cells, but row 1 has 3"),
        ("a.csv", "age,city\n1,a\n", "no column for input `id`"),
        ("a.csv", "age,city,id\n1,é,1\n".encode("latin-1"), "row 2 is not UTF-8"),
        ("a.json", '[{"age": 1, "city": "a", "id": 1e30}]', "record 1, column `id`"),
        ("a.json", '{"id": [1e17]}', "too large to be exact"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(echo, name, contents, message):
    assert message in echo(COLUMNS, name, contents, status=1)


def test_an_empty_line_is_a_missing_value_in_a_table_of_one_column(echo):
    np.testing.assert_array_equal(echo(["float[n] x"], "a.csv", "x\r\n1\r\n\r\n3\r\n\r\n")[0], [1, np.nan, 3])


def test_an_oversized_file_is_refused_unread(echo, tmp_path):
    with open(tmp_path / "a.csv", "wb") as file:
        file.truncate(1 << 40)
    assert "limit of 256 MiB" in echo(COLUMNS, "a.csv", None, status=1)


def test_a_digit_is_recognised_from_standard_input():
    arguments = [sys.executable, "-m", "sardonyx", "run", DIGITS / "digits.onnx", "-i", "-"]
    result = subprocess.run(
        arguments, input=(DIGITS / "seven.png").read_bytes(), capture_output=True, check=True
    )
    assert result.stdout.endswith(b"at [0, 7]\n") and b"greys from 0 to 1" in result.stderr


def test_pictures_are_prepared_as_pillow_does(echo, tmp_path):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    picture, exif = Image.fromarray(coarse).resize((64, 40)), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "a.png")
    picture.save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    [got] = echo(["float[n, 3, 10, 12] x"], "a.png", None, "--mean", "0.1,0.2,0.3", "--std", "0.5")
    want = (np.array(picture.resize((12, 10), Image.Resampling.BILINEAR)) / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(got[0].transpose(1, 2, 0), want, atol=0.01)
    [got] = echo(["uint8[h, w, 3] x"], "a.jpg", None, "--bgr")
    upright = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")), int)
    np.testing.assert_allclose(got[..., ::-1], upright, atol=4)
    assert "cut short" in echo(
        ["float[1, 3, h, w] x"], "b.jpg", (tmp_path / "a.jpg").read_bytes()[:-200], status=1
    )


def test_sound_is_mixed_and_padded(echo, tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.array([[16384, 0], [-32768, -32768]], "<i2").tobytes())
    assert echo(["float[n, 1, 4] x"], "a.wav", None)[0].tolist() == [[[0.25, -1, 0, 0]]]
    assert echo(["int16[2, t] x"], "a.wav", None)[0].tolist() == [[16384, -32768], [0, -32768]]


def test_a_sequence_is_read_from_its_message(echo):
    items = [np.ones(2, np.float32), np.zeros(1, np.float32)]
    got = echo(["seq(float) x"], "a.pb", numpy_helper.from_list(items, "x").SerializeToString())
    assert [own.tolist() for own in got] == [[1, 1], [0]]


def test_safetensors_may_hold_complex_numbers(echo):
    header = json.dumps({"x": {"dtype": "C64", "shape": [1], "data_offsets": [0, 8]}}).encode()
    contents = len(header).to_bytes(8, "little") + header + np.complex64(1 + 2j).tobytes()
    assert echo(["complex64[1] x"], "a.safetensors", contents)[0] == 1 + 2j


def test_outputs_are_written_as_their_name_says(tmp_path):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
        g (float[n, 2] x, string[n] s) => (string[n] label, seq(map(string, float)) p) {
            label = Identity(s)  p = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x) }""")
    onnx.save(model, tmp_path / "model.onnx")
    run = ["run", tmp_path / "model.onnx", "-i", "x=[[0.1, -2], [3, 4]]", "-i", 's=["=1+1", "a,b"]', "-o"]
    command(*run, tmp_path / "out.csv")
    command(*run, tmp_path / "out.json")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows == [["label", "p[a]", "p[b]"], ["'=1+1", "0.1", "-2.0"], ["a,b", "3.0", "4.0"]]
    want = {"label": ["=1+1", "a,b"], "p": [{"a": 0.1, "b": -2}, {"a": 3, "b": 4}]}
    assert json.loads((tmp_path / "out.json").read_text()) == want


def test_the_page_holds_names_as_data(tmp_path):
    model, name = onnx.load(DIGITS / "digits.onnx"), "</script><!--/*SCRIPT*/"
    model.graph.node[0].name = name
    onnx.save(model, tmp_path / "model.onnx")
    command("inspect", tmp_path / "model.onnx", "--html", tmp_path / "page.html")
    data = (tmp_path / "page.html").read_text().split('id="data">')[1].split("</script>")[0]
    [graph] = json.loads(data)["graphs"]
    assert graph["nodes"][0]["name"] == name and graph["types"]["probabilities"] == "float32[batch, 10]"
