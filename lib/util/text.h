/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Showing text that may come from anywhere. The program's locale must be a UTF-8 one. */

#ifndef PAC_TEXT_H
#define PAC_TEXT_H

#include <stddef.h>

/* The length of the text's first character, or 0 if a terminal would obey it or could not show it.
 */
size_t pac_text_printable(const char *text);

/* Replace what is not printable with question marks. */
void pac_text_make_printable(char *text);

#endif
