"""Finds the cells that a workbook shows with leading zeros, as it shows the id 7 as 007.

Calamine gives no number formats, so they are read from the workbook's XML.
"""

import re
from xml.etree import ElementTree
from zipfile import ZipFile

_CELL_NAME = re.compile(r"([A-Z]+)(\d+)")


def padded_cells(archive: ZipFile, title: str) -> dict[tuple[int, int], int]:
    """The number of digits that each such cell of the sheet shows, by its row and column from 0."""
    digits, cells = _digits_by_style(archive), {}
    if not digits:
        return {}
    with archive.open(_sheet_path(archive, title)) as sheet:
        for _, element in ElementTree.iterparse(sheet):
            name = _CELL_NAME.fullmatch(element.get("r", ""))
            if name and (shown := digits.get(element.get("s", "0"))):
                column = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(name[1][::-1]))
                cells[int(name[2]) - 1, column - 1] = shown
            element.clear()
    return cells


def _digits_by_style(archive: ZipFile) -> dict[str, int]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    used = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(number): len(code) for number, code in enumerate(used) if re.fullmatch("00+", code)}


def _sheet_path(archive: ZipFile, title: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    sheet = {each.get("name"): each for each in sheets}[title]
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")
