/* The C interface of libcuwake.so. */
#ifndef CUWAKE_H
#define CUWAKE_H

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". The text lives as long as the process. */
const char *cuwake_version(void);

#ifdef __cplusplus
}
#endif

#endif
