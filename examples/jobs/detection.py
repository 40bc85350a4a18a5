"""Semi-supervised detection of long-tailed categories, for a fixed number of steps.

python detection.py IMAGES.csv ANNOTATIONS.csv
"""

import sys

import pandas as pd

import croupier as cr

STEPS, BATCH_SIZE, RANKS = 500, 4, 8


def read_images(images, annotations):
    """Each image's categories, and its shape. Every fifth stands in for a pseudo-labelled one."""
    table = pd.read_csv(images)
    found = pd.read_csv(annotations).groupby("image_id")["category_id"].apply(set)
    table["categories"] = [found.get(image, set()) for image in table["image_id"]]
    table["is_landscape"] = table["width"] >= table["height"]
    table["is_labelled"] = table.index % 5 > 0
    return table


def training_plan(images):
    factors = cr.repeat_factors(images["categories"][images["is_labelled"]], threshold=0.05)
    labelled = cr.where(images["is_labelled"])[cr.repeated(factors, seed=0)]
    pseudo_labelled = cr.where(~images["is_labelled"]).shuffle(seed=0)
    plans = [
        cr.batch_by_group(order, images["is_landscape"], BATCH_SIZE)
        for order in (labelled, pseudo_labelled)
    ]
    return cr.mix_batches(plans, [3, 1], num_batches=STEPS * RANKS)


if __name__ == "__main__":
    sampler = cr.Sampler(training_plan(read_images(*sys.argv[1:])), rank=0, world_size=RANKS)
    print(cr.report(sampler))
