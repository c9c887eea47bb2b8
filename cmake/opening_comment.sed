# Turns the comment that opens a header into Doxygen's description of the file.
1s|^// |/// @file\n/// |
1,/^#/s,^//\( \|$\),///\1,
