"""The mixed model without a penalty, and the random part of any model."""
