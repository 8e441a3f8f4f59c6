"""Analysis and transformation of models, without torch: shapes, step validation, weight transfer and controls."""
