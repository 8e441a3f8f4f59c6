"""The immutable intermediate representation (IR) of circuits, models and studies.

Importing the package registers every record that a study can hold, so that `records.from_json` can load it.
"""

from qtlc.ir import study as study
