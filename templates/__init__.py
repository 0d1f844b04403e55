"""The report's jinja2 templates and style sheet, installed as ``metareg.templates``."""
