find_package(CLI11 REQUIRED)

# What the examples share is compiled once.
add_library(example_options STATIC options.cpp picture.cpp)
costate_configure(example_options)
target_link_libraries(example_options PUBLIC costate::costate PRIVATE CLI11::CLI11)

set(examples battery burgers_closure cascaded_tanks control control_ensemble fisher_kpp flutter lynx_hare mixed_devices
             ode_rnn population readme recover_lotka_volterra robertson shapes stiff_closure uncertainty)
set(COSTATE_EXAMPLES ${examples} PARENT_SCOPE)
foreach(name IN LISTS examples)
  add_executable(${name} ${name}.cpp)
  costate_configure(${name})
  target_link_libraries(${name} PRIVATE example_options)
endforeach()
