"""What a column's name says."""

import re


def words_of(name: str) -> list[str]:
    """`loan` and `id` for `LoanID`, `loan_id` and `Loan id 2`. A name without letters is one word."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [name]
