site_name: croupier
site_description: Which samples each rank of a training job sees, in which batch and when.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Quick start: index.md
  - tutorial.md
  - plans.md
  - Running a job:
      - steps.md
      - resuming.md
      - What a state holds: states.md
      - changes.md
      - evaluation.md
      - ranks.md
      - jobs.md
  - Choosing and batching:
      - pretraining.md
      - mixtures.md
      - imbalance.md
      - batching.md
      - contrastive.md
      - shapes.md
      - storage.md
  - Looking at a plan:
      - reports.md
      - cli.md
  - Frameworks:
      - frameworks/torch.md
      - frameworks/lightning.md
      - frameworks/accelerate.md
      - frameworks/transformers.md
      - frameworks/trl.md
      - frameworks/sentence-transformers.md
      - frameworks/mmengine.md
      - frameworks/torchdata.md
      - frameworks/distributed-checkpoint.md
      - frameworks/jax.md
  - Reference:
      - glossary.md
      - reference/core.md
      - reference/tokens.md
      - reference/shards.md
      - reference/adapters.md
      - reference/drop-ins.md
      - guarantees.md
      - benchmarks.md
      - training.md
      - comparison.md
      - migration.md

validation:
  anchors: warn
  omitted_files: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__(getitem|iter|len)__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
