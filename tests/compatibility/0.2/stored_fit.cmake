# A fit and its weights, which state the network's layers, its range in training and the first date.
# They are what `costate fit tanh.model halving.csv --time-unit day` wrote. There u starts at 2 and halves each day.
cmake_minimum_required(VERSION 3.22)

# The value of the key that a list of keys and indices leads to must lie between two numbers.
function(expect path low high)
  execute_process(COMMAND ${COSTATE} solve tanh.model --json ${ARGN} WORKING_DIRECTORY ${FILES} OUTPUT_VARIABLE out
                  COMMAND_ERROR_IS_FATAL ANY)
  string(JSON value GET "${out}" ${path})
  if(NOT (value GREATER low AND value LESS high))
    message(FATAL_ERROR "With ${ARGN}, ${path} is ${value}, not between ${low} and ${high}")
  endif()
  string(JSON warnings LENGTH "${out}" warnings)
  set(warnings ${warnings} PARENT_SCOPE)
endfunction()

expect("t;0" 1.999 2.001 later.csv --from fit.json)
foreach(source "--from;fit.json" "--weights;f=weights-f.safetensors")
  expect("values;u;0" 0.49 0.51 ${source} --times 2)
  set(inside ${warnings})
  expect("values;u;0" 8.99 9.01 ${source} --times 0 --set u=9)
  execute_process(COMMAND ${COSTATE} solve relu.model --times 1 ${source} WORKING_DIRECTORY ${FILES} RESULT_VARIABLE status)
  if(NOT (inside EQUAL 0 AND warnings EQUAL 1 AND status EQUAL 2))
    message(FATAL_ERROR "With ${source}: ${inside} warnings inside the range, ${warnings} outside, and status ${status} for relu")
  endif()
endforeach()
