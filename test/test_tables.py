from pan_ros.tables import format_table


def get_cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_numeric_strings_are_not_parsed():
    assert get_cells(format_table(["name", "value"], [["007", "1e3"]]))[2] == ["007", "1e3"]


def test_floats_have_one_decimal():
    assert get_cells(format_table(["count", "score"], [[3, 2.26]]))[2] == ["3", "2.3"]


def test_table_without_rows_has_its_header():
    assert get_cells(format_table(["name", "value"], []))[0] == ["name", "value"]
