// Pelts collected by the Hudson's Bay Company in the years 1900 to 1920, in thousands.
// From C. G. Hewitt, The Conservation of the Wild Life of Canada (1921), as tabulated in P. Howard,
// Modeling Basics (2009).
#pragma once

#include <vector>

namespace pelts {

inline const std::vector<double> hare{30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
                                      40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6,  14.6, 16.2, 24.7};
inline const std::vector<double> lynx{4.0, 6.1,  9.8,  35.2, 59.4, 41.7, 19.0, 13.0, 8.3,  9.1, 7.4,
                                      8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7,  10.1, 8.6};

}  // namespace pelts
