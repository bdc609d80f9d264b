"""The CSV files that we write."""

from io import BytesIO

import pandas as pd
import pytest

from interp.support.files import csv_text


@pytest.mark.parametrize("label", ["007", "7.10", "1.0", "1e5", "1-2", "SEPT2", "3 May", "=1+1"])
def test_a_label_that_a_spreadsheet_would_rewrite_is_marked_as_text(label):
    assert csv_text(pd.DataFrame({label: [label]})) == f"'{label}\n'{label}\n"


@pytest.mark.parametrize("label", ["0", "12", "0.5", "0 1", "decoded 2", "head 7.10", "4-gram"])
def test_other_labels_are_written_as_they_are(label):
    assert csv_text(pd.DataFrame({label: [label]})) == f"{label}\n{label}\n"


def test_excel_is_told_that_a_csv_is_unicode():
    content = csv_text(pd.DataFrame({"état": ["晴れ"]})).encode()
    assert content == "état\n晴れ\n".encode("utf-8-sig")
    assert pd.read_csv(BytesIO(content))["état"].tolist() == ["晴れ"]
