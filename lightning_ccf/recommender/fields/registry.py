"""The event fields by name. A new one is a class and a line here."""

from lightning_ccf.core.registry import Registry

FIELDS = Registry(
    "backbone.fields",
    {
        "rating": "lightning_ccf.recommender.fields.coded:Rating",
        "grade": "lightning_ccf.recommender.fields.grade:Grade",
        "gap": "lightning_ccf.recommender.fields.coded:Gap",
        "context": "lightning_ccf.recommender.fields.coded:Context",
    },
    base="lightning_ccf.recommender.fields.base:EventField",
)
