"""Scrapes with no worker."""

from prometheus_client.parser import text_string_to_metric_families

from consumer.metrics.stored import StoredGauges


def stored(store, max_ads=100, gauges=None):
    """Each gauge that comes from Redis, by its name and its labels. `gauges` has read before."""
    samples = (gauges or StoredGauges(store, max_ads)).read()
    return {
        (name, *labels): value
        for name, series in samples.labels.items()
        for labels, value in zip(series, samples.values[name], strict=True)
    }


def series_of(metric, found):
    return {tuple(labels): value for (name, *labels), value in found.items() if name == metric.name}


def parsed(text):
    families = text_string_to_metric_families(text.decode())
    return [sample for family in families for sample in family.samples]
