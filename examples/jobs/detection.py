"""Semi-supervised detection of long-tailed categories, for a fixed number of steps.

python detection.py IMAGES.csv ANNOTATIONS.csv
"""

import sys

import pandas as pd

import croupier as cr

STEPS, BATCH_SIZE, RANKS = 500, 4, 8


def read_images(images, annotations):
    """Each image's categories, and its shape."""
    table = pd.read_csv(images)
    found = pd.read_csv(annotations).groupby("image_id")["category_id"].apply(set)
    table["categories"] = [found.get(image, set()) for image in table["image_id"]]
    table["is_landscape"] = table["width"] >= table["height"]
    return table


def divide_images(images):
    """Labelled ones, and a fifth that stand in for pseudo-labelled ones."""
    return cr.divide(images["image_id"], [4, 1], seed=0)


def training_plan(images):
    labelled, pseudo_labelled = divide_images(images)
    factors = cr.repeat_factors(images["categories"][labelled.to_numpy()], threshold=0.05)
    plans = [
        cr.batch_by_group(order, images["is_landscape"], BATCH_SIZE)
        for order in (labelled[cr.repeated(factors, seed=0)], pseudo_labelled.shuffle(seed=0))
    ]
    return cr.mix_batches(plans, [3, 1], num_batches=STEPS * RANKS)


if __name__ == "__main__":
    sampler = cr.Sampler(training_plan(read_images(*sys.argv[1:])), rank=0, world_size=RANKS)
    print(cr.report(sampler))
