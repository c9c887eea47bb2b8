/* The release that these headers belong to. docs/reference/compatibility.md says what later ones keep. */
#ifndef COSTATE_VERSION_H
#define COSTATE_VERSION_H

/* NOLINTBEGIN(modernize-*) */
#define COSTATE_VERSION_MAJOR 0
#define COSTATE_VERSION_MINOR 1
#define COSTATE_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/* That of the library that runs, such as "0.1.0". */
const char* costate_version(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
