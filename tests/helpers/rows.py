"""A table and some texts that are easy to learn, and a tiny text encoder."""

import numpy as np
import pandas as pd

from healsplit_flwr.support.seeds import seeded

CLINICS = ["basel", "bern", "chur", "davos"]
TOPICS = {
    "card": "card pin blocked lost atm",
    "loan": "loan rate month owe debt",
    "app": "app login phone code screen",
}


def patients(size=800, seed=0):
    """Davos is mostly ill, and measures no dose."""
    rng = np.random.default_rng(seed)
    site = np.array(CLINICS)[np.arange(size) % 4]
    ill = rng.random(size) < np.where(site == "davos", 0.9, 0.45)
    return pd.DataFrame(
        {
            "site": site,
            "age": rng.normal(50 + 18 * ill, 8).round(),
            "dose": np.where(site == "davos", np.nan, rng.normal(2 + 2.5 * ill, 1).round(2)),
            "pain": np.where(rng.random(size) < 0.15 + 0.7 * ill, "sharp", "dull"),
            "label": np.where(ill, "ill", "well"),
        }
    )


def questions(size=600):
    rng, labels = np.random.default_rng(0), [list(TOPICS)[row % 3] for row in range(size)]
    texts = [" ".join(rng.choice(TOPICS[label].split(), rng.integers(5, 12))) for label in labels]
    return pd.DataFrame({"text": texts, "label": labels})


def tiny_bert(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel

    words = ["[PAD]", "[UNK]", *" ".join(TOPICS.values()).split()]
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    with seeded(0):
        BertModel(BertConfig(vocab_size=len(words), **shape)).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
