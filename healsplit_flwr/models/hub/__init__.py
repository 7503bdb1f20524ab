"""Pretrained backbones of timm and transformers, by Hugging Face id or from a folder."""
