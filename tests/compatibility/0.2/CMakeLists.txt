find_program(COSTATE_COMMAND costate REQUIRED)
add_test(NAME stored_fit_0_2 COMMAND ${CMAKE_COMMAND} -DCOSTATE=${COSTATE_COMMAND} -DFILES=${CMAKE_CURRENT_SOURCE_DIR}/files
                                     -P ${CMAKE_CURRENT_SOURCE_DIR}/stored_fit.cmake)
