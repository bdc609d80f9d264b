site_name: markov-interp
site_description: Find out what a sequence model has learnt from Markov data.
site_dir: build/site
strict: true
exclude_docs: /site/
hooks: [docs/site/hooks.py]

nav:
  - Which probe?: index.md
  - Using it:
      - Report and explorer: pages.md
      - Commands: commands.md
      - Python: api.md
      - Notebooks: notebooks/README.md
  - Your model and data:
      - your-model.md
      - modules.md
      - sources.md
      - your-data.md
  - Probes:
      - Main probes: probes.md
      - formulas.md
      - circuits.md
      - hidden-states.md
      - hidden.md
      - machines.md
      - steering.md
  - Training:
      - recipes.md
      - training.md
      - sweeps.md
      - clusters.md
      - run-format.md
  - Evidence:
      - known-answers.md
      - reproduction.md
      - performance.md
  - reference.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site fetches nothing from elsewhere.
  font: false
  palette: { primary: deep purple }
  features: [navigation.sections, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  # The anchors that code hosts give.
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_if_no_docstring: true
            inherited_members: true
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            members_order: source
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
