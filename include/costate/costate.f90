! The Fortran interface: compile this file with your program, and link costate. It is Fortran 2008.
!
! Each function is that of the same name in costate.h, which describes it, and returns its status. Arrays carry
! their own sizes, and what C may leave null is optional. See docs/guide/c-and-fortran.md.
module costate
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: costate_version, costate_last_error, costate_destroy
  public :: costate_model_load, costate_model_parse, costate_model_bind, costate_model_set_input
  public :: costate_model_describe, costate_value, costate_jacobian, costate_vjp
  public :: costate_parameters_create, costate_gradient_create, costate_parameters_zero, costate_parameters_size
  public :: costate_parameters_get, costate_parameters_set, costate_parameters_load, costate_parameters_save
  public :: costate_parameters_trained_range
  public :: costate_initial_state, costate_adam_create, costate_adam_set_rate, costate_adam_step
  public :: costate_function_create, costate_function_describe, costate_function_set_parameters
  public :: costate_function_evaluate, costate_function_vjp, costate_function_jacobian_columns
  public :: costate_solver_create, costate_solver_solve, costate_solver_pullback, costate_solver_error_estimate
  public :: costate_solver_loss
  public :: costate_stepper_create, costate_stepper_advance
  public :: costate_cells_create, costate_cells_advance, costate_cells_pullback

  integer, parameter, public :: costate_ok = 0, costate_failed = 1, costate_error = 2, costate_out_of_memory = 3
  integer, parameter, public :: costate_cell_ok = 0, costate_cell_max_steps = 1, costate_cell_step_too_small = 2, &
                                costate_cell_not_finite = 3, costate_cell_no_convergence = 4, &
                                costate_cell_events_accumulate = 5, costate_cell_sliding = 6, &
                                costate_cell_beyond_stop = 7, costate_cell_grazing = 8, &
                                costate_cell_no_steady_state = 9

  type :: handle
    type(c_ptr), private :: c = c_null_ptr
  end type
  type, public, extends(handle) :: costate_model
  end type
  type, public, extends(handle) :: costate_parameters
  end type
  type, public, extends(handle) :: costate_adam
  end type
  type, public, extends(handle) :: costate_function
  end type
  type, public, extends(handle) :: costate_solver
  end type
  type, public, extends(handle) :: costate_stepper
  end type
  type, public, extends(handle) :: costate_cells
    logical, private :: cells_first = .false.
  end type

  ! What is zero or blank has its default.
  type, public :: costate_options
    character(len=32) :: method = "", sensitivity = "", device = ""
    real(c_double) :: rtol = 0, atol = 0, fixed_step = 0
    integer :: max_steps = 0, cell_threads = 0
    logical :: no_compile = .false., skip_failed = .false.
    real(c_double) :: max_step = 0
    logical :: check = .false.
    character(len=32) :: arrays_on = ""
    type(c_ptr) :: stream = c_null_ptr
  end type

  ! Your routines for an `extern` line. Each returns 0, or a positive number where it cannot be evaluated.
  abstract interface
    integer(c_int) function costate_value(x, y, user) bind(c)
      import
      real(c_double), intent(in) :: x(*)
      real(c_double), intent(out) :: y(*)
      type(c_ptr), value :: user
    end function
    ! The derivative of output j by input i goes to dydx(i + inputs * (j - 1)).
    integer(c_int) function costate_jacobian(x, dydx, user) bind(c)
      import
      real(c_double), intent(in) :: x(*)
      real(c_double), intent(inout) :: dydx(*)
      type(c_ptr), value :: user
    end function
    integer(c_int) function costate_vjp(x, y_cotangent, x_cotangent, user) bind(c)
      import
      real(c_double), intent(in) :: x(*), y_cotangent(*)
      real(c_double), intent(inout) :: x_cotangent(*)
      type(c_ptr), value :: user
    end function
  end interface

  ! For one cell, or for a matrix with a column for each.
  interface costate_function_evaluate
    module procedure evaluate_one, evaluate_many
  end interface
  interface costate_function_vjp
    module procedure vjp_one, vjp_many
  end interface

  type, bind(c) :: c_external
    integer(c_size_t) :: struct_size = 0
    type(c_ptr) :: name = c_null_ptr
    integer(c_int) :: inputs = 0, outputs = 0
    type(c_funptr) :: value = c_null_funptr, jacobian = c_null_funptr, vjp = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
  end type
  type, bind(c) :: c_options
    integer(c_size_t) :: struct_size = 0
    type(c_ptr) :: method = c_null_ptr, sensitivity = c_null_ptr, device = c_null_ptr
    real(c_double) :: rtol = 0, atol = 0, fixed_step = 0
    integer(c_size_t) :: max_steps = 0
    integer(c_int) :: cell_threads = 0, no_compile = 0, skip_failed = 0
    type(c_ptr) :: arrays_on = c_null_ptr, stream = c_null_ptr
    real(c_double) :: max_step = 0
    integer(c_int) :: check = 0
  end type
  type, bind(c) :: c_span
    integer(c_size_t) :: struct_size = 0
    real(c_double) :: start = 0
    type(c_ptr) :: initial = c_null_ptr
    integer(c_size_t) :: initial_size = 0
    type(c_ptr) :: times = c_null_ptr
    integer(c_size_t) :: times_size = 0
  end type
  type, bind(c) :: c_array
    type(c_ptr) :: data = c_null_ptr
    integer(c_size_t) :: size = 0, cells = 0
    integer(c_intptr_t) :: stride = 0, cell_stride = 0
  end type
  type, bind(c) :: c_cell_arrays
    integer(c_size_t) :: struct_size = 0
    type(c_array) :: states, constants, steps, status
  end type

  ! Memory for a C string.
  type :: c_text
    character(kind=c_char), allocatable :: letters(:)
  end type

  interface
    type(c_ptr) function c_version() bind(c, name="costate_version")
      import
    end function
    type(c_ptr) function c_last_error() bind(c, name="costate_last_error")
      import
    end function
    integer(c_int) function c_set_last_error(text) bind(c, name="costate_set_last_error")
      import
      type(c_ptr), value :: text
    end function
    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function

    integer(c_int) function c_model_load(path, model) bind(c, name="costate_model_load")
      import
      type(c_ptr), value :: path
      type(c_ptr) :: model
    end function
    integer(c_int) function c_model_parse(text, model) bind(c, name="costate_model_parse")
      import
      type(c_ptr), value :: text
      type(c_ptr) :: model
    end function
    integer(c_int) function c_model_bind(model, routine) bind(c, name="costate_model_bind")
      import
      type(c_ptr), value :: model
      type(c_external), intent(in) :: routine
    end function
    integer(c_int) function c_model_set_input(model, name, times, values, knots) &
        bind(c, name="costate_model_set_input")
      import
      type(c_ptr), value :: model, name
      real(c_double), intent(in) :: times(*), values(*)
      integer(c_size_t), value :: knots
    end function
    integer(c_int) function c_model_describe(model, states, start) bind(c, name="costate_model_describe")
      import
      type(c_ptr), value :: model
      integer(c_size_t) :: states
      real(c_double) :: start
    end function

    integer(c_int) function c_parameters_create(model, parameters) bind(c, name="costate_parameters_create")
      import
      type(c_ptr), value :: model
      type(c_ptr) :: parameters
    end function
    integer(c_int) function c_gradient_create(model, gradient) bind(c, name="costate_gradient_create")
      import
      type(c_ptr), value :: model
      type(c_ptr) :: gradient
    end function
    integer(c_int) function c_parameters_zero(parameters) bind(c, name="costate_parameters_zero")
      import
      type(c_ptr), value :: parameters
    end function
    integer(c_int) function c_parameters_size(parameters, name, n) bind(c, name="costate_parameters_size")
      import
      type(c_ptr), value :: parameters, name
      integer(c_size_t) :: n
    end function
    integer(c_int) function c_parameters_get(parameters, name, values, n) bind(c, name="costate_parameters_get")
      import
      type(c_ptr), value :: parameters, name
      real(c_double) :: values(*)
      integer(c_size_t), value :: n
    end function
    integer(c_int) function c_parameters_set(parameters, name, values, n) bind(c, name="costate_parameters_set")
      import
      type(c_ptr), value :: parameters, name
      real(c_double), intent(in) :: values(*)
      integer(c_size_t), value :: n
    end function
    integer(c_int) function c_parameters_load(parameters, name, path, names) &
        bind(c, name="costate_parameters_load_named")
      import
      type(c_ptr), value :: parameters, name, path, names
    end function
    integer(c_int) function c_parameters_trained_range(parameters, name, low, high, n) &
        bind(c, name="costate_parameters_trained_range")
      import
      type(c_ptr), value :: parameters, name
      real(c_double) :: low(*), high(*)
      integer(c_size_t), value :: n
    end function
    integer(c_int) function c_parameters_save(parameters, name, path) bind(c, name="costate_parameters_save")
      import
      type(c_ptr), value :: parameters, name, path
    end function
    integer(c_int) function c_initial_state(parameters, state, n) bind(c, name="costate_initial_state")
      import
      type(c_ptr), value :: parameters
      real(c_double) :: state(*)
      integer(c_size_t), value :: n
    end function

    integer(c_int) function c_adam_create(rate, clip, weight_decay, adam) bind(c, name="costate_adam_create")
      import
      real(c_double), value :: rate, clip, weight_decay
      type(c_ptr) :: adam
    end function
    integer(c_int) function c_adam_set_rate(adam, rate) bind(c, name="costate_adam_set_rate")
      import
      type(c_ptr), value :: adam
      real(c_double), value :: rate
    end function
    integer(c_int) function c_adam_step(adam, parameters, gradient) bind(c, name="costate_adam_step")
      import
      type(c_ptr), value :: adam, parameters, gradient
    end function

    integer(c_int) function c_function_create(model, name, options, f) bind(c, name="costate_function_create")
      import
      type(c_ptr), value :: model, name
      type(c_options), intent(in) :: options
      type(c_ptr) :: f
    end function
    integer(c_int) function c_function_describe(f, inputs, outputs) bind(c, name="costate_function_describe")
      import
      type(c_ptr), value :: f
      integer(c_size_t) :: inputs, outputs
    end function
    integer(c_int) function c_function_set_parameters(f, parameters) &
        bind(c, name="costate_function_set_parameters")
      import
      type(c_ptr), value :: f, parameters
    end function
    integer(c_int) function c_function_evaluate(f, t, x, nx, y, ny) bind(c, name="costate_function_evaluate")
      import
      type(c_ptr), value :: f
      real(c_double), value :: t
      real(c_double), intent(in) :: x(*)
      real(c_double) :: y(*)
      integer(c_size_t), value :: nx, ny
    end function
    integer(c_int) function c_function_vjp(f, t, x, nx, y_cotangent, ny, x_cotangent, gradient) &
        bind(c, name="costate_function_vjp")
      import
      type(c_ptr), value :: f, gradient
      real(c_double), value :: t
      real(c_double), intent(in) :: x(*), y_cotangent(*)
      real(c_double) :: x_cotangent(*)
      integer(c_size_t), value :: nx, ny
    end function
    integer(c_int) function c_function_jacobian(f, t, x, nx, dydx, n) &
        bind(c, name="costate_function_jacobian_columns")
      import
      type(c_ptr), value :: f
      real(c_double), value :: t
      real(c_double), intent(in) :: x(*)
      real(c_double) :: dydx(*)
      integer(c_size_t), value :: nx, n
    end function

    integer(c_int) function c_solver_create(model, options, solver) bind(c, name="costate_solver_create")
      import
      type(c_ptr), value :: model
      type(c_options), intent(in) :: options
      type(c_ptr) :: solver
    end function
    integer(c_int) function c_solver_solve(solver, parameters, span, states, n) bind(c, name="costate_solver_solve")
      import
      type(c_ptr), value :: solver, parameters
      type(c_span), intent(in) :: span
      real(c_double) :: states(*)
      integer(c_size_t), value :: n
    end function
    integer(c_int) function c_solver_error_estimate(solver, states, gradient) &
        bind(c, name="costate_solver_error_estimate")
      import
      type(c_ptr), value :: solver
      real(c_double), intent(out) :: states, gradient
    end function
    integer(c_int) function c_solver_loss(solver, parameters, span, loss, gradient) bind(c, name="costate_solver_loss")
      import
      type(c_ptr), value :: solver, parameters, gradient
      type(c_span), intent(in) :: span
      real(c_double), intent(inout) :: loss
    end function
    integer(c_int) function c_solver_pullback(solver, parameters, span, cotangents, n, gradient, by_initial) &
        bind(c, name="costate_solver_pullback")
      import
      type(c_ptr), value :: solver, parameters, gradient, by_initial
      type(c_span), intent(in) :: span
      real(c_double), intent(in) :: cotangents(*)
      integer(c_size_t), value :: n
    end function

    integer(c_int) function c_stepper_create(model, options, start, stepper) bind(c, name="costate_stepper_create")
      import
      type(c_ptr), value :: model
      type(c_options), intent(in) :: options
      real(c_double), value :: start
      type(c_ptr) :: stepper
    end function
    integer(c_int) function c_stepper_advance(stepper, parameters, to, state, n, reached) &
        bind(c, name="costate_stepper_advance")
      import
      type(c_ptr), value :: stepper, parameters, reached
      real(c_double), value :: to
      real(c_double) :: state(*)
      integer(c_size_t), value :: n
    end function

    integer(c_int) function c_cells_create(model, constants, options, cells) bind(c, name="costate_cells_create")
      import
      type(c_ptr), value :: model, constants
      type(c_options), intent(in) :: options
      type(c_ptr) :: cells
    end function
    integer(c_int) function c_cells_advance(cells, parameters, from, to, arrays) &
        bind(c, name="costate_cells_advance")
      import
      type(c_ptr), value :: cells, parameters
      real(c_double), value :: from, to
      type(c_cell_arrays), intent(in) :: arrays
    end function
    integer(c_int) function c_cells_pullback(cells, parameters, from, to, before, cotangents, gradient, &
        by_constants) bind(c, name="costate_cells_pullback")
      import
      type(c_ptr), value :: cells, parameters, gradient
      real(c_double), value :: from, to
      type(c_cell_arrays), intent(in) :: before
      type(c_array), intent(in) :: cotangents, by_constants
    end function
  end interface

  abstract interface
    subroutine c_destroy(object) bind(c)
      import
      type(c_ptr), value :: object
    end subroutine
  end interface
  procedure(c_destroy), bind(c, name="costate_model_destroy") :: c_model_destroy
  procedure(c_destroy), bind(c, name="costate_parameters_destroy") :: c_parameters_destroy
  procedure(c_destroy), bind(c, name="costate_adam_destroy") :: c_adam_destroy
  procedure(c_destroy), bind(c, name="costate_function_destroy") :: c_function_destroy
  procedure(c_destroy), bind(c, name="costate_solver_destroy") :: c_solver_destroy
  procedure(c_destroy), bind(c, name="costate_stepper_destroy") :: c_stepper_destroy
  procedure(c_destroy), bind(c, name="costate_cells_destroy") :: c_cells_destroy

contains

  function costate_version() result(text)
    character(len=:), allocatable :: text
    call from_c(c_version(), text)
  end function

  function costate_last_error() result(text)
    character(len=:), allocatable :: text
    call from_c(c_last_error(), text)
  end function

  ! Frees any of the objects, which may then be created again.
  subroutine costate_destroy(object)
    class(handle), intent(inout) :: object
    select type (object)
    class is (costate_model); call c_model_destroy(object%c)
    class is (costate_parameters); call c_parameters_destroy(object%c)
    class is (costate_adam); call c_adam_destroy(object%c)
    class is (costate_function); call c_function_destroy(object%c)
    class is (costate_solver); call c_solver_destroy(object%c)
    class is (costate_stepper); call c_stepper_destroy(object%c)
    class is (costate_cells); call c_cells_destroy(object%c)
    end select
    object%c = c_null_ptr
  end subroutine

  ! Models

  integer function costate_model_load(path, model) result(status)
    character(len=*), intent(in) :: path
    type(costate_model), intent(out) :: model
    type(c_text), target :: memory
    status = c_model_load(to_c(memory, path), model%c)
  end function

  integer function costate_model_parse(text, model) result(status)
    character(len=*), intent(in) :: text
    type(costate_model), intent(out) :: model
    type(c_text), target :: memory
    status = c_model_parse(to_c(memory, text), model%c)
  end function

  integer function costate_model_bind(model, name, inputs, outputs, value, jacobian, vjp, user) result(status)
    type(costate_model), intent(inout) :: model
    character(len=*), intent(in) :: name
    integer, intent(in) :: inputs, outputs
    procedure(costate_value) :: value
    procedure(costate_jacobian), optional :: jacobian
    procedure(costate_vjp), optional :: vjp
    type(c_ptr), intent(in), optional :: user
    type(c_text), target :: memory
    type(c_external) :: routine
    routine%struct_size = c_sizeof(routine)
    routine%name = to_c(memory, name)
    routine%inputs = int(inputs, c_int)
    routine%outputs = int(outputs, c_int)
    routine%value = c_funloc(value)
    if (present(jacobian)) routine%jacobian = c_funloc(jacobian)
    if (present(vjp)) routine%vjp = c_funloc(vjp)
    if (present(user)) routine%user = user
    status = c_model_bind(model%c, routine)
  end function

  integer function costate_model_set_input(model, name, times, values) result(status)
    type(costate_model), intent(inout) :: model
    character(len=*), intent(in) :: name
    real(c_double), intent(in) :: times(:), values(:)
    type(c_text), target :: memory
    status = check_extent("knots", size(values), size(times))
    if (status /= costate_ok) return
    status = c_model_set_input(model%c, to_c(memory, name), times, values, size(times, kind=c_size_t))
  end function

  integer function costate_model_describe(model, states, start) result(status)
    type(costate_model), intent(in) :: model
    integer, intent(out), optional :: states
    real(c_double), intent(out), optional :: start
    integer(c_size_t) :: n
    real(c_double) :: t
    n = 0
    t = 0
    status = c_model_describe(model%c, n, t)
    if (present(states)) states = int(n)
    if (present(start)) start = t
  end function

  ! Parameters and gradients. With no name, a call is about all of them.

  integer function costate_parameters_create(model, parameters) result(status)
    type(costate_model), intent(in) :: model
    type(costate_parameters), intent(out) :: parameters
    status = c_parameters_create(model%c, parameters%c)
  end function

  integer function costate_gradient_create(model, gradient) result(status)
    type(costate_model), intent(in) :: model
    type(costate_parameters), intent(out) :: gradient
    status = c_gradient_create(model%c, gradient%c)
  end function

  integer function costate_parameters_zero(parameters) result(status)
    type(costate_parameters), intent(inout) :: parameters
    status = c_parameters_zero(parameters%c)
  end function

  integer function costate_parameters_size(parameters, entries, name) result(status)
    type(costate_parameters), intent(in) :: parameters
    integer, intent(out) :: entries
    character(len=*), intent(in), optional :: name
    type(c_text), target :: memory
    integer(c_size_t) :: n
    n = 0
    status = c_parameters_size(parameters%c, to_c(memory, name), n)
    entries = int(n)
  end function

  integer function costate_parameters_get(parameters, values, name) result(status)
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(inout) :: values(:)
    character(len=*), intent(in), optional :: name
    type(c_text), target :: memory
    status = c_parameters_get(parameters%c, to_c(memory, name), values, size(values, kind=c_size_t))
  end function

  integer function costate_parameters_set(parameters, values, name) result(status)
    type(costate_parameters), intent(inout) :: parameters
    real(c_double), intent(in) :: values(:)
    character(len=*), intent(in), optional :: name
    type(c_text), target :: memory
    status = c_parameters_set(parameters%c, to_c(memory, name), values, size(values, kind=c_size_t))
  end function

  integer function costate_parameters_load(parameters, path, name, names) result(status)
    type(costate_parameters), intent(inout) :: parameters
    character(len=*), intent(in) :: path
    character(len=*), intent(in), optional :: name, names
    type(c_text), target :: memory(3)
    status = c_parameters_load(parameters%c, to_c(memory(1), name), to_c(memory(2), path), to_c(memory(3), names))
  end function

  integer function costate_parameters_trained_range(parameters, name, low, high) result(status)
    type(costate_parameters), intent(in) :: parameters
    character(len=*), intent(in) :: name
    real(c_double), intent(inout) :: low(:), high(:)
    type(c_text), target :: memory
    status = c_parameters_trained_range(parameters%c, to_c(memory, name), low, high, &
                                        min(size(low, kind=c_size_t), size(high, kind=c_size_t)))
  end function

  integer function costate_parameters_save(parameters, path, name) result(status)
    type(costate_parameters), intent(in) :: parameters
    character(len=*), intent(in) :: path
    character(len=*), intent(in), optional :: name
    type(c_text), target :: memory(2)
    status = c_parameters_save(parameters%c, to_c(memory(1), name), to_c(memory(2), path))
  end function

  integer function costate_initial_state(parameters, state) result(status)
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(inout) :: state(:)
    status = c_initial_state(parameters%c, state, size(state, kind=c_size_t))
  end function

  ! Adam

  integer function costate_adam_create(rate, adam, clip, weight_decay) result(status)
    real(c_double), intent(in) :: rate
    type(costate_adam), intent(out) :: adam
    real(c_double), intent(in), optional :: clip, weight_decay
    status = c_adam_create(rate, or_zero(clip), or_zero(weight_decay), adam%c)
  end function

  integer function costate_adam_set_rate(adam, rate) result(status)
    type(costate_adam), intent(inout) :: adam
    real(c_double), intent(in) :: rate
    status = c_adam_set_rate(adam%c, rate)
  end function

  integer function costate_adam_step(adam, parameters, gradient) result(status)
    type(costate_adam), intent(inout) :: adam
    type(costate_parameters), intent(inout) :: parameters
    type(costate_parameters), intent(in) :: gradient
    status = c_adam_step(adam%c, parameters%c, gradient%c)
  end function

  ! Plain functions

  integer function costate_function_create(model, f, name, options) result(status)
    type(costate_model), intent(in) :: model
    type(costate_function), intent(out) :: f
    character(len=*), intent(in), optional :: name
    type(costate_options), intent(in), optional :: options
    type(c_text), target :: memory, more(4)
    status = c_function_create(model%c, to_c(memory, name), options_to_c(more, options), f%c)
  end function

  integer function costate_function_describe(f, inputs, outputs) result(status)
    type(costate_function), intent(in) :: f
    integer, intent(out) :: inputs, outputs
    integer(c_size_t) :: n, m
    n = 0
    m = 0
    status = c_function_describe(f%c, n, m)
    inputs = int(n)
    outputs = int(m)
  end function

  integer function costate_function_set_parameters(f, parameters) result(status)
    type(costate_function), intent(inout) :: f
    type(costate_parameters), intent(in) :: parameters
    status = c_function_set_parameters(f%c, parameters%c)
  end function

  integer function evaluate_one(f, t, x, y) result(status)
    type(costate_function), intent(inout) :: f
    real(c_double), intent(in) :: t
    real(c_double), intent(in), contiguous :: x(:)
    real(c_double), intent(inout), contiguous :: y(:)
    status = c_function_evaluate(f%c, t, x, size(x, kind=c_size_t), y, size(y, kind=c_size_t))
  end function

  integer function evaluate_many(f, t, x, y) result(status)
    type(costate_function), intent(inout) :: f
    real(c_double), intent(in) :: t
    real(c_double), intent(in), contiguous :: x(:, :)
    real(c_double), intent(inout), contiguous :: y(:, :)
    status = check_rows(f, size(x, 1), size(y, 1))
    if (status /= costate_ok) return
    status = c_function_evaluate(f%c, t, x, size(x, kind=c_size_t), y, size(y, kind=c_size_t))
  end function

  integer function vjp_one(f, t, x, y_cotangent, x_cotangent, gradient) result(status)
    type(costate_function), intent(inout) :: f
    real(c_double), intent(in) :: t
    real(c_double), intent(in), contiguous :: x(:), y_cotangent(:)
    real(c_double), intent(inout), contiguous :: x_cotangent(:)
    type(costate_parameters), intent(inout), optional :: gradient
    status = check_extent("inputs", size(x_cotangent), size(x))
    if (status /= costate_ok) return
    status = c_function_vjp(f%c, t, x, size(x, kind=c_size_t), y_cotangent, size(y_cotangent, kind=c_size_t), &
                            x_cotangent, or_null(gradient))
  end function

  integer function vjp_many(f, t, x, y_cotangent, x_cotangent, gradient) result(status)
    type(costate_function), intent(inout) :: f
    real(c_double), intent(in) :: t
    real(c_double), intent(in), contiguous :: x(:, :), y_cotangent(:, :)
    real(c_double), intent(inout), contiguous :: x_cotangent(:, :)
    type(costate_parameters), intent(inout), optional :: gradient
    status = check_rows(f, size(x, 1), size(y_cotangent, 1))
    if (status == costate_ok) status = check_extent("inputs", size(x_cotangent, 1), size(x, 1))
    if (status == costate_ok) status = check_extent("cells", size(x_cotangent, 2), size(x, 2))
    if (status /= costate_ok) return
    status = c_function_vjp(f%c, t, x, size(x, kind=c_size_t), y_cotangent, size(y_cotangent, kind=c_size_t), &
                            x_cotangent, or_null(gradient))
  end function

  ! dydx(i, j) is the derivative of output i by input j.
  integer function costate_function_jacobian_columns(f, t, x, dydx) result(status)
    type(costate_function), intent(inout) :: f
    real(c_double), intent(in) :: t, x(:)
    real(c_double), intent(inout) :: dydx(:, :)
    status = check_rows(f, size(dydx, 2), size(dydx, 1))
    if (status /= costate_ok) return
    status = c_function_jacobian(f%c, t, x, size(x, kind=c_size_t), dydx, size(dydx, kind=c_size_t))
  end function

  ! Whole solves. `states` and `cotangents` have a column for each time.

  integer function costate_solver_create(model, solver, options) result(status)
    type(costate_model), intent(in) :: model
    type(costate_solver), intent(out) :: solver
    type(costate_options), intent(in), optional :: options
    type(c_text), target :: memory(4)
    status = c_solver_create(model%c, options_to_c(memory, options), solver%c)
  end function

  integer function costate_solver_solve(solver, parameters, start, times, states, initial) result(status)
    type(costate_solver), intent(inout) :: solver
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: start
    real(c_double), intent(in), target, contiguous :: times(:)
    real(c_double), intent(inout) :: states(:, :)
    real(c_double), intent(in), target, contiguous, optional :: initial(:)
    status = check_extent("times", size(states, 2), size(times))
    if (status /= costate_ok) return
    status = c_solver_solve(solver%c, parameters%c, span_of(start, times, initial), states, &
                            size(states, kind=c_size_t))
  end function

  integer function costate_solver_pullback(solver, parameters, start, times, cotangents, gradient, initial, &
                                           by_initial) result(status)
    type(costate_solver), intent(inout) :: solver
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: start, cotangents(:, :)
    real(c_double), intent(in), target, contiguous :: times(:)
    type(costate_parameters), intent(inout) :: gradient
    real(c_double), intent(in), target, contiguous, optional :: initial(:)
    real(c_double), intent(inout), target, contiguous, optional :: by_initial(:)
    type(c_array) :: by
    status = check_extent("times", size(cotangents, 2), size(times))
    if (status == costate_ok .and. present(by_initial)) &
      status = check_extent("states", size(by_initial), size(cotangents, 1))
    if (status /= costate_ok) return
    by = vector(by_initial)
    status = c_solver_pullback(solver%c, parameters%c, span_of(start, times, initial), cotangents, &
                               size(cotangents, kind=c_size_t), gradient%c, by%data)
  end function

  ! The sum of the model's `integral` and `penalty` lines, from `start` to `finish`.
  integer function costate_solver_loss(solver, parameters, start, finish, loss, gradient, initial) result(status)
    type(costate_solver), intent(inout) :: solver
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: start, finish
    real(c_double), intent(inout) :: loss
    type(costate_parameters), intent(inout), optional :: gradient
    real(c_double), intent(in), target, contiguous, optional :: initial(:)
    real(c_double), target :: times(1)
    type(c_ptr) :: sum
    times = finish
    sum = c_null_ptr
    if (present(gradient)) sum = gradient%c
    status = c_solver_loss(solver%c, parameters%c, span_of(start, times, initial), loss, sum)
  end function

  integer function costate_solver_error_estimate(solver, states, gradient) result(status)
    type(costate_solver), intent(in) :: solver
    real(c_double), intent(out) :: states, gradient
    status = c_solver_error_estimate(solver%c, states, gradient)
  end function

  ! One system that your time loop advances

  integer function costate_stepper_create(model, start, stepper, options) result(status)
    type(costate_model), intent(in) :: model
    real(c_double), intent(in) :: start
    type(costate_stepper), intent(out) :: stepper
    type(costate_options), intent(in), optional :: options
    type(c_text), target :: memory(4)
    status = c_stepper_create(model%c, options_to_c(memory, options), start, stepper%c)
  end function

  integer function costate_stepper_advance(stepper, parameters, to, state, reached) result(status)
    type(costate_stepper), intent(inout) :: stepper
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: to
    real(c_double), intent(inout) :: state(:)
    real(c_double), intent(inout), target, optional :: reached
    type(c_ptr) :: address
    address = c_null_ptr
    if (present(reached)) address = c_loc(reached)
    status = c_stepper_advance(stepper%c, parameters%c, to, state, size(state, kind=c_size_t), address)
  end function

  ! The same system in each cell. Matrices are (entry, cell), or with `cells_first` (cell, entry). Any array
  ! section will do.

  integer function costate_cells_create(model, cells, constants, options, cells_first) result(status)
    type(costate_model), intent(in) :: model
    type(costate_cells), intent(out) :: cells
    character(len=*), intent(in), optional :: constants
    type(costate_options), intent(in), optional :: options
    logical, intent(in), optional :: cells_first
    type(c_text), target :: memory, more(4)
    if (present(cells_first)) cells%cells_first = cells_first
    status = c_cells_create(model%c, to_c(memory, constants), options_to_c(more, options), cells%c)
  end function

  integer function costate_cells_advance(cells, parameters, from, to, states, constants, steps, status) &
      result(outcome)
    type(costate_cells), intent(inout) :: cells
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: from, to
    real(c_double), intent(inout), target :: states(:, :)
    real(c_double), intent(in), target, optional :: constants(:, :)
    real(c_double), intent(inout), target, optional :: steps(:)
    integer(c_int), intent(inout), target, optional :: status(:)
    outcome = c_cells_advance(cells%c, parameters%c, from, to, arrays_of(cells, states, constants, steps, status))
  end function

  integer function costate_cells_pullback(cells, parameters, from, to, states, cotangents, gradient, constants, &
                                          steps, status, by_constants) result(outcome)
    type(costate_cells), intent(inout) :: cells
    type(costate_parameters), intent(in) :: parameters
    real(c_double), intent(in) :: from, to
    real(c_double), intent(in), target :: states(:, :)
    real(c_double), intent(inout), target :: cotangents(:, :)
    type(costate_parameters), intent(inout) :: gradient
    real(c_double), intent(in), target, optional :: constants(:, :), steps(:)
    integer(c_int), intent(inout), target, optional :: status(:)
    real(c_double), intent(inout), target, optional :: by_constants(:, :)
    outcome = c_cells_pullback(cells%c, parameters%c, from, to, arrays_of(cells, states, constants, steps, status), &
                               matrix(cells, cotangents), gradient%c, matrix(cells, by_constants))
  end function

  ! Conversions

  subroutine from_c(address, text)
    type(c_ptr), intent(in) :: address
    character(len=:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    integer :: i
    call c_f_pointer(address, letters, [c_strlen(address)])
    allocate (character(len=size(letters)) :: text)
    do i = 1, size(letters)
      text(i:i) = letters(i)
    end do
  end subroutine

  ! The text without its trailing blanks, in `memory`. Null if there is none.
  type(c_ptr) function to_c(memory, text)
    type(c_text), intent(inout), target :: memory
    character(len=*), intent(in), optional :: text
    integer :: i
    to_c = c_null_ptr
    if (.not. present(text)) return
    if (len_trim(text) == 0) return
    memory%letters = [(text(i:i), i=1, len_trim(text)), c_null_char]
    to_c = c_loc(memory%letters)
  end function

  type(c_options) function options_to_c(memory, options) result(c)
    type(c_text), intent(inout), target :: memory(4)
    type(costate_options), intent(in), optional :: options
    c = c_options(c_sizeof(c))
    if (.not. present(options)) return
    c = c_options(c_sizeof(c), to_c(memory(1), options%method), to_c(memory(2), options%sensitivity), &
                  to_c(memory(3), options%device), options%rtol, options%atol, options%fixed_step, &
                  options%max_steps, options%cell_threads, merge(1, 0, options%no_compile), &
                  merge(1, 0, options%skip_failed), to_c(memory(4), options%arrays_on), options%stream, &
                  options%max_step, merge(1, 0, options%check))
  end function

  real(c_double) function or_zero(number)
    real(c_double), intent(in), optional :: number
    or_zero = 0
    if (present(number)) or_zero = number
  end function

  type(c_ptr) function or_null(parameters)
    type(costate_parameters), intent(in), optional :: parameters
    or_null = c_null_ptr
    if (present(parameters)) or_null = parameters%c
  end function

  ! The arrays are contiguous.
  type(c_span) function span_of(start, times, initial)
    real(c_double), intent(in) :: start
    real(c_double), intent(in), target :: times(:)
    real(c_double), intent(in), target, optional :: initial(:)
    type(c_array) :: at, state
    at = vector(times)
    state = vector(initial)
    span_of = c_span(c_sizeof(span_of), start, state%data, state%cells, at%data, at%cells)
  end function

  type(c_cell_arrays) function arrays_of(cells, states, constants, steps, status) result(c)
    type(costate_cells), intent(in) :: cells
    real(c_double), intent(in), target :: states(:, :)
    real(c_double), intent(in), target, optional :: constants(:, :), steps(:)
    integer(c_int), intent(in), target, optional :: status(:)
    c = c_cell_arrays(c_sizeof(c), matrix(cells, states), matrix(cells, constants), vector(steps), integers(status))
  end function

  ! How many numbers of this size lie from one address to another; 1 if they are the same.
  integer(c_intptr_t) function distance(from, to, bytes)
    type(c_ptr), intent(in) :: from, to
    integer(c_size_t), intent(in) :: bytes
    distance = (transfer(to, distance) - transfer(from, distance))/bytes
    if (distance == 0) distance = 1
  end function

  type(c_array) function matrix(cells, a) result(c)
    type(costate_cells), intent(in) :: cells
    real(c_double), intent(in), target, optional :: a(:, :)
    c = c_array()
    if (.not. present(a)) return
    if (size(a, kind=c_size_t) == 0) return
    c = c_array(c_loc(a(1, 1)), size(a, 1), size(a, 2), &
                distance(c_loc(a(1, 1)), c_loc(a(min(2, size(a, 1)), 1)), c_sizeof(0.0_c_double)), &
                distance(c_loc(a(1, 1)), c_loc(a(1, min(2, size(a, 2)))), c_sizeof(0.0_c_double)))
    if (cells%cells_first) c = c_array(c%data, c%cells, c%size, c%cell_stride, c%stride)
  end function

  type(c_array) function vector(a) result(c)
    real(c_double), intent(in), target, optional :: a(:)
    c = c_array()
    if (.not. present(a)) return
    if (size(a) == 0) return
    c = c_array(c_loc(a(1)), 1, size(a), 1, &
                distance(c_loc(a(1)), c_loc(a(min(2, size(a)))), c_sizeof(0.0_c_double)))
  end function

  type(c_array) function integers(a) result(c)
    integer(c_int), intent(in), target, optional :: a(:)
    c = c_array()
    if (.not. present(a)) return
    if (size(a) == 0) return
    c = c_array(c_loc(a(1)), 1, size(a), 1, distance(c_loc(a(1)), c_loc(a(min(2, size(a)))), c_sizeof(0_c_int)))
  end function

  ! A matrix the wrong way round has the right number of entries, so C could not tell.
  integer function check_rows(f, inputs, outputs) result(status)
    type(costate_function), intent(in) :: f
    integer, intent(in) :: inputs, outputs
    integer :: n, m
    status = costate_function_describe(f, n, m)
    if (status == costate_ok) status = check_extent("inputs", inputs, n)
    if (status == costate_ok) status = check_extent("outputs", outputs, m)
  end function

  integer function check_extent(what, given, needed) result(status)
    character(len=*), intent(in) :: what
    integer, intent(in) :: given, needed
    character(len=200) :: text
    type(c_text), target :: memory
    status = costate_ok
    if (given == needed) return
    write (text, "(a, i0, 3a, i0)") "an array has room for ", given, " ", what, ", but there are ", needed
    status = c_set_last_error(to_c(memory, text))
  end function

end module
