find_package(CLI11 REQUIRED)

# What the examples share is compiled once.
add_library(example_options STATIC options.cpp picture.cpp)
costate_configure(example_options)
target_link_libraries(example_options PUBLIC costate::costate PRIVATE CLI11::CLI11)

set(examples battery burgers_closure cascaded_tanks control control_ensemble fisher_kpp flutter lynx_hare mixed_devices
             ode_rnn population readme recover_lotka_volterra robertson shapes stiff_closure uncertainty)
set(recipes constrained_control equilibrium flow hamiltonian laplace latent_ode neural_cde)
set(COSTATE_EXAMPLES ${examples} PARENT_SCOPE)
set(COSTATE_RECIPES ${recipes} PARENT_SCOPE)
list(TRANSFORM recipes PREPEND recipes/)
foreach(path IN LISTS examples recipes)
  cmake_path(GET path FILENAME name)
  add_executable(${name} ${path}.cpp)
  costate_configure(${name})
  target_link_libraries(${name} PRIVATE example_options)
endforeach()
