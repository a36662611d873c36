# Mends lowdown's man output for terminals.

# Options and paths must survive being copied: ASCII hyphens, and none added at line ends.
/^[.']/!s/-/\\-/g
s/\\\\-/\\-/g
/^\.TH /a\
.ds AD l\
.nr HY 0\
.ad l\
.nh

# Tables get no grid, and their last column takes the room that the others leave.
/^tab(|)/{
	s/ expand allbox//
	n
	n
	s/\.$/x./
}
