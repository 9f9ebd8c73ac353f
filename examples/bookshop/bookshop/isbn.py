"""ISBN-13 numbers."""


def normalize_isbn(text):
    return text.upper().removeprefix("ISBN").replace("-", "").replace(" ", "").removeprefix(":")


def is_valid(text):
    digits = normalize_isbn(text)
    if len(digits) != 13 or not digits.isdecimal():
        return False
    return sum(int(digit) * (3 if index % 2 else 1) for index, digit in enumerate(digits)) % 10 == 0
