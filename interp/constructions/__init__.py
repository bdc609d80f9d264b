"""Models with hand-set weights, whose circuits are known; and decoys that only look like them."""

from interp.constructions.catalogue import assemble, construct
