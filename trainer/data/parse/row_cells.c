#include "trainer/data/parse/row_cells.h"

#include "trainer/data/parse/delimited_row.h"
#include "trainer/data/parse/folder_columns.h"

enum status row_cells_split(const struct recipe *recipe, const struct layout *layout,
                            struct bytes record, struct cells *cells, struct error *err)
{
    TRY(layout->split == NULL ? delimited_row_split(recipe, layout, record, cells, err)
                              : layout->split(layout, record, cells, err));
    if (layout->folder_cells.size == 0) {
        return STATUS_OK;
    }
    cells_start_appending(cells, cells->count);
    for (size_t i = 0; i < folder_cell_count(&layout->folder_cells); i++) {
        cells_append(cells, folder_cell_at(&layout->folder_cells, i)->value);
    }
    return cells_end_appending(cells, err);
}
