from ._gene_sets import gene_sets as gene_sets
from ._real import her2 as her2
from ._real import liver as liver
from ._real import melanoma as melanoma
from ._real import osmfish as osmfish
from ._real import tnbc as tnbc
from ._study import study as study
from ._tissue import tissue as tissue
