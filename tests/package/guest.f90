! What the Fortran example leaves out of the module. The model has x = x0 / (1 + k c x0 t) and y = y0 + 3 t.
program guest
  use, intrinsic :: iso_c_binding, only: dp => c_double
  use costate
  implicit none

  character(len=*), parameter :: nl = new_line("a")
  type(costate_options), parameter :: tight = costate_options(rtol=1e-9_dp, atol=1e-11_dp, no_compile=.true.)
  type(costate_model) :: model
  type(costate_parameters) :: parameters, gradient
  type(costate_function) :: f
  type(costate_solver) :: solver
  type(costate_stepper) :: stepper
  type(costate_cells) :: cells
  real(dp) :: state(2), slopes(2), matrix(2, 2), by_k(1), field(3, 3), bars(3, 2), by_c(3, 1), reached

  call ok(costate_model_parse("param k = 0.5"//nl//"const c = 1"//nl//"input flow"//nl//"state x = 2, y = 0"//nl// &
                              "x' = -k*c*x^2"//nl//"y' = flow"//nl//"let mixed = [x*y, 3*x]", model))
  call ok(costate_model_set_input(model, "flow", [0.0_dp], [3.0_dp]))
  call ok(costate_parameters_create(model, parameters))
  call ok(costate_gradient_create(model, gradient))

  call ok(costate_function_create(model, f, "mixed"))
  call ok(costate_function_jacobian_columns(f, 0.0_dp, [2.0_dp, 5.0_dp], matrix))
  call agree("the Jacobian", [matrix(1, :), matrix(2, :)], [5.0_dp, 2.0_dp, 3.0_dp, 0.0_dp])
  call ok(costate_function_vjp(f, 0.0_dp, [2.0_dp, 5.0_dp], [1.0_dp, 1.0_dp], slopes))
  call agree("the pullback", slopes, [8.0_dp, 2.0_dp])
  if (costate_function_evaluate(f, 0.0_dp, field(:, :2), bars) /= costate_error) error stop "a wrong shape passed"
  if (index(costate_last_error(), "3 inputs") == 0) error stop "the message is wrong"

  call ok(costate_solver_create(model, solver, tight))
  call ok(costate_solver_solve(solver, parameters, 0.0_dp, [1.0_dp, 3.0_dp], matrix))
  call agree("the solution", [matrix], [1.0_dp, 3.0_dp, 0.5_dp, 9.0_dp])
  matrix = 1
  call ok(costate_solver_pullback(solver, parameters, 0.0_dp, [1.0_dp, 3.0_dp], matrix, gradient, &
                                  initial=[2.0_dp, 0.0_dp], by_initial=slopes))
  call ok(costate_parameters_get(gradient, by_k, "k"))
  call agree("the gradient", [by_k, slopes], [-1.75_dp, 0.3125_dp, 2.0_dp])

  call ok(costate_stepper_create(model, 0.0_dp, stepper, tight))
  call ok(costate_initial_state(parameters, state))
  call ok(costate_stepper_advance(stepper, parameters, 1.0_dp, state, reached))
  call agree("the step", [state, reached], [1.0_dp, 3.0_dp, 1.0_dp])

  ! The columns are x, c and y.
  field = reshape([2, 2, 2, 1, 3, 0, 0, 1, 2], [3, 3])
  bars = 1
  by_c = 0
  call ok(costate_cells_create(model, cells, "c", tight, cells_first=.true.))
  call ok(costate_cells_pullback(cells, parameters, 0.0_dp, 1.0_dp, field(:, ::2), bars, gradient, &
                                 constants=field(:, 2:2), by_constants=by_c))
  call agree("the cells' pullback", [bars(:, 1), by_c], [0.25_dp, 0.0625_dp, 1.0_dp, -0.5_dp, -0.125_dp, -2.0_dp])
  call ok(costate_cells_advance(cells, parameters, 0.0_dp, 1.0_dp, field(:, ::2), field(:, 2:2)))
  call agree("the cells", [field(:, ::2)], [1.0_dp, 0.5_dp, 2.0_dp, 3.0_dp, 4.0_dp, 5.0_dp])

  call costate_destroy(cells)
  call costate_destroy(stepper)
  call costate_destroy(solver)
  call costate_destroy(f)
  call costate_destroy(gradient)
  call costate_destroy(parameters)
  call costate_destroy(model)

  ! With the constraint, 3 z^2 / 2 + log z falls at the rate p from where z + z^3 = 1.
  call ok(costate_model_parse("param p = 2"//nl//"state x = 1"//nl//"algebraic z = 0.1"//nl//"x' = -p*z"//nl// &
                              "0 = z + z^3 - x"//nl//"integral p*z", model))
  call ok(costate_parameters_create(model, parameters))
  call ok(costate_gradient_create(model, gradient))
  call ok(costate_solver_create(model, solver, tight))
  call ok(costate_solver_solve(solver, parameters, 0.0_dp, [1.0_dp], matrix(:, :1)))
  matrix(:, 2) = [0, 1]
  call ok(costate_solver_pullback(solver, parameters, 0.0_dp, [1.0_dp], matrix(:, 2:), gradient))
  call ok(costate_parameters_get(gradient, by_k, "p"))
  call agree("the algebraic state", [matrix(2, 1), by_k], [0.1771171396_dp, -0.1618821745_dp])
  call ok(costate_parameters_zero(gradient))
  call ok(costate_solver_loss(solver, parameters, 0.0_dp, 1.0_dp, reached, gradient))
  call ok(costate_parameters_get(gradient, by_k, "p"))
  ! The integral of p z is what x has lost.
  call agree("the integral", [reached, by_k], [0.8173266105_dp, 0.1771171396_dp])
  call costate_destroy(solver)
  call costate_destroy(gradient)
  call costate_destroy(parameters)
  call costate_destroy(model)

  ! Trial steps take the logarithm of a negative number, which this program's own arithmetic would trap.
  call ok(costate_model_parse("net f = mlp(1, 1)"//nl//"state x = 1"//nl//"x' = 1 + log(2 - x)/9", model))
  call ok(costate_parameters_create(model, parameters))
  call ok(costate_solver_create(model, solver, costate_options(rtol=1e-4_dp, no_compile=.true.)))
  call ok(costate_solver_solve(solver, parameters, 0.0_dp, [50.0_dp], matrix(:1, :1)))
  call agree("the rest point", [matrix(1, 1)/100], [(2 - exp(-9.0_dp))/100])

  call ok(costate_parameters_set(parameters, [3.0_dp, 4.0_dp]))
  call ok(costate_parameters_save(parameters, "weights.safetensors"))
  call ok(costate_parameters_zero(parameters))
  if (costate_parameters_load(parameters, "weights.safetensors", names="f=g") /= costate_error) error stop "g passed"
  call ok(costate_parameters_load(parameters, "weights.safetensors", "f", names="f.0=f.0"))
  call ok(costate_parameters_get(parameters, state))
  call agree("the weights", state, [3.0_dp, 4.0_dp])
  call ok(costate_parameters_trained_range(parameters, "f", by_k, state(:1)))
  if (state(1) < huge(state)) error stop "untrained weights have a range"
  call costate_destroy(solver)
  call costate_destroy(parameters)
  call costate_destroy(model)

contains

  subroutine ok(status)
    integer, intent(in) :: status
    if (status == costate_ok) return
    print "(a)", costate_last_error()
    error stop 1
  end subroutine

  subroutine agree(what, actual, expected)
    character(len=*), intent(in) :: what
    real(dp), intent(in) :: actual(:), expected(:)
    if (all(abs(actual - expected) < 1e-6_dp)) return
    print *, what, " is", actual, "instead of", expected
    error stop 1
  end subroutine

end program
