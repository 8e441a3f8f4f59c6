"""The pretrained networks behind `pretrained`, `finetune` and `text_embedding`.

Only `names`, `feature_cache`, `hub_models` and `hub_features` can be imported without loading torch.
"""
