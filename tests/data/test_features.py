import pyarrow as pa

from lightning_ccf.data.features import category_places, common_categories


def test_spellings_of_one_category_count_together_unless_case_is_matched():
    texts = pa.array(["Yes", "yes", "yes", "Caf\u00e9", "CAFE\u0301", "rare", None])
    assert common_categories(texts, most=9, least_rows=2) == ("yes",)
    categories = common_categories(texts, most=9, least_rows=2, match_case=False)
    assert len(categories) == 2
    assert category_places(texts, categories, match_case=False).tolist() == [0, 0, 0, 1, 1, -1, -1]
