/* The C interface, for models written as model files. See docs/guide/c-and-fortran.md.
 *
 * Every function that gives an int returns a status. Sizes count numbers, and are
 * checked. A `create` sets its handle to null if it fails, and a `destroy` accepts null. An object keeps what
 * it needs of the model that it was made from. Threads may share what a call takes as const; each needs its
 * own of all other handles.
 *
 * A struct that begins with `struct_size` may get more fields in later releases. Start it from its INIT
 * macro, which sets that size and zeroes the rest. */
#ifndef COSTATE_COSTATE_H
#define COSTATE_COSTATE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */
#include <costate/version.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  COSTATE_OK = 0,
  COSTATE_FAILED = 1, /* A solve or a gradient failed numerically. */
  COSTATE_ERROR = 2,  /* Bad input, a fault of a device, or an exception from a callback. */
  COSTATE_OUT_OF_MEMORY = 3
};

/* Why this thread's latest call that did not give COSTATE_OK failed. Never null. */
const char* costate_last_error(void);
/* For bindings to other languages, which have checks of their own. Gives COSTATE_ERROR. */
int costate_set_last_error(const char* text);

/* Models */

typedef struct costate_model costate_model;

/* Your routine for an `extern` line. A callback returns 0, or a positive number where it cannot be
 * evaluated. Negative results are reserved, and are an error. With neither derivative, finite differences are
 * used. */
typedef struct costate_external {
  size_t struct_size;
  const char* name;
  int inputs, outputs;
  int (*value)(const double* x, double* y, void* user);
  int (*jacobian)(const double* x, double* dydx_by_rows, void* user);                      /* Over zeros. */
  int (*vjp)(const double* x, const double* y_cotangent, double* x_cotangent, void* user); /* Over zeros. */
  void* user;
} costate_external;
#define COSTATE_EXTERNAL_INIT \
  { sizeof(costate_external), 0, 0, 0, 0, 0, 0, 0 }

int costate_model_load(const char* path, costate_model** model);
int costate_model_parse(const char* text, costate_model** model);
/* These two reach only the objects that are made from the model afterwards. */
int costate_model_bind(costate_model* model, const costate_external* external);
int costate_model_set_input(costate_model* model, const char* name, const double* times, const double* values,
                            size_t knots);
/* The size of the state vector, and the time of the `start` line. Either pointer may be null. */
int costate_model_describe(const costate_model* model, size_t* states, double* start);
void costate_model_destroy(costate_model* model);

/* Parameters, and gradients by them. A null `name` means all of them, as one vector in the file's order. */

typedef struct costate_parameters costate_parameters;

/* With the declared values. */
int costate_parameters_create(const costate_model* model, costate_parameters** parameters);
/* With zeros, for pullbacks to add to. */
int costate_gradient_create(const costate_model* model, costate_parameters** gradient);
int costate_parameters_zero(costate_parameters* parameters);
int costate_parameters_size(const costate_parameters* parameters, const char* name, size_t* size);
int costate_parameters_get(const costate_parameters* parameters, const char* name, double* values,
                           size_t size);
int costate_parameters_set(costate_parameters* parameters, const char* name, const double* values,
                           size_t size);
/* Safetensors files. That of one network has the keys of a torch.nn.Sequential. */
int costate_parameters_load(costate_parameters* parameters, const char* name, const char* path);
/* The same where the file's names leave doubt. `names` gives them: "f=decoder", or "f.0=encode, f.2=decode".
 */
int costate_parameters_load_named(costate_parameters* parameters, const char* name, const char* path,
                                  const char* names);
int costate_parameters_save(const costate_parameters* parameters, const char* name, const char* path);
/* The range of each of a network's `size` inputs in training, as a weight file states it; or else infinite.
 */
int costate_parameters_trained_range(const costate_parameters* parameters, const char* name, double* low,
                                     double* high, size_t size);
/* The state vector that the model declares, at these parameters. */
int costate_initial_state(const costate_parameters* parameters, double* state, size_t size);
void costate_parameters_destroy(costate_parameters* parameters);

/* Adam */

typedef struct costate_adam costate_adam;

/* `clip` is the largest norm of a gradient. It and `weight_decay` may be 0. */
int costate_adam_create(double rate, double clip, double weight_decay, costate_adam** adam);
int costate_adam_set_rate(costate_adam* adam, double rate);
int costate_adam_step(costate_adam* adam, costate_parameters* parameters, const costate_parameters* gradient);
void costate_adam_destroy(costate_adam* adam);

/* Options. A field that is zero or null has its default, as have all fields of a null pointer. A field
 * that is set, but means nothing to the object being made, is an error. */

typedef struct costate_options {
  size_t struct_size;
  const char* method;      /* "auto", "tsit5", "esdirk", "bdf", ... */
  const char* sensitivity; /* "auto", "forward", "interpolating" or "discrete" */
  const char* device;      /* "cpu", "cuda", "cuda:1" or "auto": of the networks, or of whole cells. */
  double rtol, atol;       /* 1e-6, and one that follows the size of each state. */
  double fixed_step;       /* Steps of this size, with no error control. */
  size_t max_steps;        /* By default only a solve that is getting nowhere is ended. */
  int cell_threads;        /* That share the cells on the CPU. The default is the calling thread alone. */
  int no_compile;          /* Not 0: compile nothing for the CPU at run time. `cell_threads` above 1 must. */
  int skip_failed;         /* Not 0: costate_cells_pullback leaves failed cells out. */
  const char* arrays_on;   /* The GPU on which all arrays but times are addresses, such as "cuda:1", */
  void* stream;            /* and the cudaStream_t whose work writes them. */
  double max_step;         /* The longest step, for a pulse that an external routine hides. */
  int check;               /* Not 0: a solver estimates its errors, for costate_solver_error_estimate. */
} costate_options;
#define COSTATE_OPTIONS_INIT \
  { sizeof(costate_options), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Plain functions y = f(t, x). The arrays hold any number of cells, one after the other. */

typedef struct costate_function costate_function;

/* `name` is a network; or an `observe` or a `let`, as a function of the state vector; or null for the
 * right-hand side. Of the options it takes `device`, `arrays_on` and `stream`. It starts with the declared
 * parameters. */
int costate_function_create(const costate_model* model, const char* name, const costate_options* options,
                            costate_function** function);
/* For one cell. Either pointer may be null. */
int costate_function_describe(const costate_function* function, size_t* inputs, size_t* outputs);
int costate_function_set_parameters(costate_function* function, const costate_parameters* parameters);
int costate_function_evaluate(costate_function* function, double t, const double* x, size_t x_size, double* y,
                              size_t y_size);
/* Writes x_cotangent, of x_size numbers, and adds to `gradient` unless that is null. */
int costate_function_vjp(costate_function* function, double t, const double* x, size_t x_size,
                         const double* y_cotangent, size_t y_size, double* x_cotangent,
                         costate_parameters* gradient);
/* df/dx of one cell, column after column. */
int costate_function_jacobian_columns(costate_function* function, double t, const double* x, size_t x_size,
                                      double* dydx, size_t dydx_size);
void costate_function_destroy(costate_function* function);

/* Whole solves */

typedef struct costate_solver costate_solver;

typedef struct costate_span {
  size_t struct_size;
  double start;
  const double* initial; /* Null for the declared state. */
  size_t initial_size;
  const double* times;
  size_t times_size;
} costate_span;
#define COSTATE_SPAN_INIT \
  { sizeof(costate_span), 0, 0, 0, 0, 0 }

int costate_solver_create(const costate_model* model, const costate_options* options,
                          costate_solver** solver);
/* Writes the state vector at each time, one after the other. Times that it did not reach have NaN. */
int costate_solver_solve(costate_solver* solver, const costate_parameters* parameters,
                         const costate_span* span, double* states, size_t size);
/* Solves, and adds the gradient of the sum of cotangents[i] * states[i] to `gradient`. Writes that by the
 * span's initial state to `by_initial`, unless that is null. A failure changes neither. */
int costate_solver_pullback(costate_solver* solver, const costate_parameters* parameters,
                            const costate_span* span, const double* cotangents, size_t size,
                            costate_parameters* gradient, double* by_initial);
/* Solves up to the span's farthest time, and writes the sum of the model's `integral` and `penalty` lines.
 * Adds its gradient to `gradient`, unless that is null. A failure changes neither. */
int costate_solver_loss(costate_solver* solver, const costate_parameters* parameters,
                        const costate_span* span, double* loss, costate_parameters* gradient);
/* With the option `check`: the relative global errors of the states and of the gradient in the last solve or
 * pullback. Either pointer may be null. */
int costate_solver_error_estimate(const costate_solver* solver, double* states, double* gradient);
void costate_solver_destroy(costate_solver* solver);

/* One system that your time loop advances */

typedef struct costate_stepper costate_stepper;

int costate_stepper_create(const costate_model* model, const costate_options* options, double start,
                           costate_stepper** stepper);
/* `reached`, unless null, gets the stepper's time: `to`, that of a `stop`, or after a failure the old one. */
int costate_stepper_advance(costate_stepper* stepper, const costate_parameters* parameters, double to,
                            double* state, size_t size, double* reached);
void costate_stepper_destroy(costate_stepper* stepper);

/* The same system in each cell of a grid */

typedef struct costate_cells costate_cells;

/* `size` entries for each of `cells` cells, with entry i of cell c at data[i * stride + c * cell_stride]. If
 * both strides are 0, it is `size` adjacent numbers, cell after cell. With no data and no size it is absent.
 * This struct never grows. */
typedef struct costate_array {
  void* data;
  size_t size, cells;
  ptrdiff_t stride, cell_stride;
} costate_array;

/* How a cell ended. Later releases may add failures. */
enum {
  COSTATE_CELL_OK = 0,
  COSTATE_CELL_MAX_STEPS = 1,
  COSTATE_CELL_STEP_TOO_SMALL = 2,
  COSTATE_CELL_NOT_FINITE = 3,
  COSTATE_CELL_NO_CONVERGENCE = 4,
  COSTATE_CELL_EVENTS_ACCUMULATE = 5,
  COSTATE_CELL_SLIDING = 6,
  COSTATE_CELL_BEYOND_STOP = 7,
  COSTATE_CELL_GRAZING = 8,
  COSTATE_CELL_NO_STEADY_STATE = 9
};

typedef struct costate_cell_arrays {
  size_t struct_size;
  costate_array states;    /* double */
  costate_array constants; /* double; only read */
  costate_array steps;     /* double; optional. The step size to try first, or 0; gets that for next time. */
  costate_array status;    /* int; optional. Gets a COSTATE_CELL_ value for each cell. */
} costate_cell_arrays;
#define COSTATE_CELL_ARRAYS_INIT                                                                      \
  {                                                                                                   \
    sizeof(costate_cell_arrays), {0, 0, 0, 0, 0}, {0, 0, 0, 0, 0}, {0, 0, 0, 0, 0}, { 0, 0, 0, 0, 0 } \
  }

/* `constants` names the consts and params of which each cell has its own, such as "T, density", or is null.
 */
int costate_cells_create(const costate_model* model, const char* constants, const costate_options* options,
                         costate_cells** cells);
/* In place. If cells fail, they keep their states, the others advance, and it gives COSTATE_FAILED. */
int costate_cells_advance(costate_cells* cells, const costate_parameters* parameters, double from, double to,
                          const costate_cell_arrays* arrays);
/* Solves again from the arrays as they were before the advance. Turns `cotangents` at `to` into those at
 * `from`, and adds to `gradient` and, unless it is null, to `by_constants`. If cells fail it gives
 * COSTATE_FAILED and changes none of the three, unless `skip_failed` has left those cells out. */
int costate_cells_pullback(costate_cells* cells, const costate_parameters* parameters, double from, double to,
                           const costate_cell_arrays* before, const costate_array* cotangents,
                           costate_parameters* gradient, const costate_array* by_constants);
void costate_cells_destroy(costate_cells* cells);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
