# Fails unless the README shows examples/readme.cpp as it is.
file(READ ${ROOT}/README.md readme)
file(READ ${ROOT}/examples/readme.cpp program)
string(FIND "${readme}" "${program}" at)
if(at EQUAL -1)
  message(FATAL_ERROR "README.md does not hold the text of examples/readme.cpp")
endif()
