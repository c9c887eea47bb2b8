/* A program with a SUNDIALS of another major version, whose functions replace any of the same names. Here
 * they stand for all of it. A solve by CVODES must then be right or be refused, and must not call them. */
#include <costate/costate.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter) */
int SUNDIALSGetVersionNumber(int* major, int* minor, int* patch, char* label, int size) {
  (void)label;
  (void)size;
  *major = 99;
  *minor = 0;
  *patch = 0;
  return 0;
}

int SUNContext_Create(void) { abort(); }
/* NOLINTEND(readability-identifier-naming, readability-non-const-parameter) */

int main(void) {
  costate_model* model = NULL;
  costate_parameters* parameters = NULL;
  costate_solver* solver = NULL;
  costate_options options = COSTATE_OPTIONS_INIT;
  costate_span span = COSTATE_SPAN_INIT;
  const double end = 1;
  double y = 0;
  int status = 0;
  options.method = "bdf";
  span.times = &end;
  span.times_size = 1;
  costate_model_parse("state y = 1\ny' = -y^2", &model);
  costate_parameters_create(model, &parameters);
  status = costate_solver_create(model, &options, &solver);
  if (status == COSTATE_OK) status = costate_solver_solve(solver, parameters, &span, &y, 1);
  costate_solver_destroy(solver);
  costate_parameters_destroy(parameters);
  costate_model_destroy(model);
  if (status != COSTATE_OK) return strstr(costate_last_error(), "SUNDIALS 99") == NULL;
  return y < 0.4999 || y > 0.5001;
}
