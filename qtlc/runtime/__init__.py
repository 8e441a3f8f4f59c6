"""Model execution: preprocessing, the forward pass, weight initialisation, head selection and step validation."""
