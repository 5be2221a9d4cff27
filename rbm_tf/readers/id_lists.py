"""Reads a file with one id per line."""

import re
from itertools import dropwhile

from rbm_tf.errors import InputError
from rbm_tf.readers import columns, text
from rbm_tf.readers.files import File
from rbm_tf.readers.tables import PARQUET_MAGIC, Table, read_bytes, scan_tables

_SEPARATORS = ",;\t"
_CAPTION = re.compile(r"^#|^sep=| ")
_HEADER = re.compile(r'"?(item|user)(_?id)?"?', re.I)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_id_list(file: File, role: str, encoding: str | None) -> list[str]:
    """Returns the ids in `file`, decoded with `encoding`. A wider table needs a `role` column."""
    spec, raw = columns.build_id_spec(role), read_bytes(file)
    if not raw.startswith(PARQUET_MAGIC):
        with text.open_decoded(str(file), raw, encoding) as source:
            lines = source.read().lstrip("\ufeff").split("\n")
        lines = [cell for line in lines if (cell := line.strip().rstrip(_SEPARATORS).strip())]
        # A caption is distinguishable from an id only by the header below it.
        body = list(dropwhile(_CAPTION.search, lines))
        lines = body if body and _HEADER.fullmatch(body[0]) else lines
        first_row = re.split(f"[{_SEPARATORS}]", lines[0]) if lines else []
        if len(first_row) < 2 or not spec.count_named_roles(first_row):
            return _parse_single_column(file, lines, spec)

    def read_ids(table: Table) -> list[str]:
        column = spec.resolve_roles(table)[role] if len(table.names) > 1 else 0
        return [cell for (cell,) in table.fetch_rows(f"SELECT c{column} FROM cells") if cell]

    return scan_tables([file], spec.count_named_roles, encoding, read_ids)[0]


def _parse_single_column(file: File, lines: list[str], spec: columns.RoleSpec) -> list[str]:
    # An id may contain a comma, but if every line does, this is a table or a one-line list.
    if lines and all(re.search("[,\t]", line) and not _QUOTED.fullmatch(line) for line in lines):
        raise InputError(
            f'{file}: "{lines[0][:40]}" is more than one id. Put one on each line, in quotes if it '
            f'contains a comma, or name their column "{next(iter(spec.names))}".'
        )
    ids = [
        quoted[1].replace('""', '"').strip() if (quoted := _QUOTED.fullmatch(line)) else line
        for line in lines
    ]
    return [name for name in ids[bool(spec.count_named_roles(ids[:1])) :] if name]
