"""The event fields by name. A new one is a class and a line here."""

from lightning_ccf.core.registry import Registry

FIELDS = Registry(
    "backbone.fields",
    {
        "rating": "lightning_ccf.recommender.network.fields.coded:Rating",
        "grade": "lightning_ccf.recommender.network.fields.grade:Grade",
        "gap": "lightning_ccf.recommender.network.fields.coded:Gap",
        "context": "lightning_ccf.recommender.network.fields.coded:Context",
    },
    base="lightning_ccf.recommender.network.fields.base:EventField",
)
